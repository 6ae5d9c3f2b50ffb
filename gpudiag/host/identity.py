"""The user, home and host names that a redacted report must hide."""

import contextlib
import getpass
import os
import platform
import re
from collections.abc import Mapping

from gpudiag.host.tree import Tree
from gpudiag.report.redact import Private

_HOST_VARIABLES = ("MASTER_ADDR", "SLURM_JOB_NODELIST", "SLURM_SUBMIT_HOST", "PBS_O_HOST")


def private(environ: Mapping[str, str]) -> Private:
    users = [environ.get(name, "") for name in ("USER", "LOGNAME", "SUDO_USER", "SLURM_JOB_USER")]
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        users.append(getpass.getuser())
    homes = [environ.get("HOME", ""), *(os.path.expanduser(f"~{user}") for user in users if user)]
    homes = [home for home in homes if os.path.isabs(home)]
    salt = Tree(environ).text("/etc/machine-id")
    listed = ",".join(environ.get(name, "") for name in _HOST_VARIABLES)
    # Of a range such as gpu[01-08], the first name stands for the series.
    others = re.findall(r"[A-Za-z][\w.-]*", re.sub(r"\[(\d+)[^]]*\]", r"\1", listed))
    homes += map(os.path.realpath, homes[:])
    return Private(tuple(users), tuple(homes), platform.node(), salt, tuple(others))
