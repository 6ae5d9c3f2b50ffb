import errno
import os
import resource

import pytest

from gpudiag.host import limits
from gpudiag.host.tree import Tree


@pytest.fixture
def tight(tmp_path):
    def name(threads=40):
        limit = limits.too_tight(Tree({"GPUDIAG_SYSROOT": str(tmp_path)}), tmp_path, threads)
        return limit and limit.problem

    return name


def test_a_roomy_host_has_no_limit(tight):
    assert tight() is None


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_temporary_folder(tight, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "posix_fallocate", refuse)
    assert f"is full ({os.strerror(number)})" in tight()


def test_few_processes_for_a_user(tight, monkeypatch):
    real = resource.getrlimit
    few = {resource.RLIMIT_NPROC: (30, 30)}
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    monkeypatch.setattr(resource, "getrlimit", lambda which: few.get(which) or real(which))
    assert "`ulimit -u` allows only 30" in tight()
    assert tight(threads=20) is None


@pytest.mark.parametrize(("line", "folder"), [("0::/job/step", "job"), ("4:pids:/a/b", "pids/a")])
def test_few_processes_in_a_cgroup_above_ours(tight, tmp_path, line, folder):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(line + "\n")
    (group := tmp_path / "sys/fs/cgroup" / folder).mkdir(parents=True)
    (group / "pids.max").write_text("64\n")
    (group / "pids.current").write_text("30\n")
    assert "pids.max allows only 64" in tight()
    assert tight(threads=20) is None
