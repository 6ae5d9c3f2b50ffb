"""A real Slurm cluster on the loopback address: munged, slurmctld, and a slurmd for each node."""

import contextlib
import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from gpudiag.host import process_tree

PATH = f"{os.environ['PATH']}:/usr/sbin"
MISSING = [
    name for name in ("munged", "slurmctld", "slurmd", "srun") if not shutil.which(name, path=PATH)
]
CONF = """
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SelectType=select/cons_tres
GresTypes=gpu
MailProg=/bin/true
KillWait=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def until(condition, seconds=60):
    limit = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < limit, "timed out waiting for the condition"
        time.sleep(0.05)
    return value


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class Cluster:
    def __init__(self, folder, names, gpus):
        self.folder, self._daemons = folder, []
        self.environ = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": PATH}
        port, *ports = free_ports(1 + len(names))
        host, gres = socket.gethostname().partition(".")[0], f" Gres=gpu:{gpus}" if gpus else ""
        nodes = [
            f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={each} CPUs=2 "
            f"RealMemory=100{gres}\n"
            for name, each in zip(names, ports, strict=True)
        ]
        settings = CONF.format(host=host, port=port, user=getpass.getuser(), folder=folder)
        (folder / "slurm.conf").write_text("".join(nodes) + settings)
        files = ("/dev/null", "/dev/zero")[:gpus]  # Slurm wants a device file for each
        (folder / "gres.conf").write_text("".join(f"Name=gpu File={file}\n" for file in files))
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)
        self._names = names

    def _daemon(self, *command):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._daemons.append(subprocess.Popen(command, env=self.environ, **quiet))

    def start(self):
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        self._daemon(
            "munged", "-F", "-f", *(f"--{k}={self.folder}/munge.{v}" for k, v in files.items())
        )
        until((self.folder / "munge.socket").exists)
        self._daemon("slurmctld", "-D")
        until(lambda: "UP" in self.ask("scontrol", "ping"))
        for name in self._names:
            self._daemon("slurmd", "-D", "-N", name)
        until(lambda: self.ask("sinfo", "-Nho", "%T").split() == ["idle"] * len(self._names))

    def ask(self, *command):
        return subprocess.run(command, env=self.environ, capture_output=True, text=True).stdout

    def kill(self, name=""):
        """Kill a node's daemon and its jobs, as a power cut would; or the whole cluster."""
        for pid in filter(str.isdigit, os.listdir("/proc")):
            environ = process_tree.environment(pid)
            links = list(_open_files(pid))
            ours = environ.get("SLURM_CONF") == self.environ["SLURM_CONF"]
            there = environ.get("SLURMD_NODENAME") == name or f"{self.folder}/{name}.log" in links
            daemon = any(link.startswith(f"{self.folder}/") for link in links)
            if (ours or daemon) and (there or not name):
                with contextlib.suppress(OSError):
                    os.kill(int(pid), signal.SIGKILL)

    def stop(self):
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()
        self.kill()


def _open_files(pid):
    """Yield the open files of a Slurm process, which may be closing them."""
    with contextlib.suppress(OSError):
        is_slurms = process_tree.read(pid, "comm").startswith(b"slurm")
        for name in os.listdir(f"/proc/{pid}/fd") if is_slurms else ():
            with contextlib.suppress(OSError):
                yield os.readlink(f"/proc/{pid}/fd/{name}")


@contextlib.contextmanager
def cluster(names, gpus=0):
    short = "/tmp"  # sockets need short paths
    with tempfile.TemporaryDirectory(
        prefix="slurm-", dir=short, ignore_cleanup_errors=True
    ) as folder:
        made = Cluster(Path(folder), names, gpus)
        try:
            made.start()
            yield made
        finally:
            made.stop()
