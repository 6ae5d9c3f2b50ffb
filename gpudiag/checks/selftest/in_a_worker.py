"""Hang or crash a worker that holds a context. The device is idle then, so no Xid is logged."""

import ctypes
import functools
import signal

from gpudiag.backends import breadcrumbs
from gpudiag.checks.selftest.verdict import missed
from gpudiag.model.result import How
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, MayHaveCrashed, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome, failed, passed

PLACE, CALL = "where it was planted", "a stand-in for a driver call"
TIMEOUT_S = 1.0


def probe_hang(bench: Bench) -> None:
    bench.context()
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT))
    breadcrumbs.at(PLACE, CALL)
    ctypes.CDLL(None).sleep(60)


def probe_crash(bench: Bench) -> None:
    bench.context()
    breadcrumbs.at(PLACE, CALL)
    ctypes.string_at(8)


def judge(seen: MayHaveCrashed[None], how: How) -> Outcome:
    ending = seen.ending
    if (ending.how, ending.call, ending.place) == (how, CALL, PLACE):
        return passed(f"caught and located: {ending}", planted=1, located=1)
    return failed(missed(f"The planted fault was reported as: {ending}."), planted=1, located=0)


CHECKS = (
    Check(
        "selftest.hang",
        "A call never returns, and its process ignores SIGTERM.",
        (Step(probe_hang, may_crash_at=PLACE, hang_timeout_s=TIMEOUT_S),),
        functools.partial(judge, how=How.TIMEOUT),
        Level.GATE,
        hardware=True,
    ),
    Check(
        "selftest.crash",
        "A call ends its process with SIGSEGV.",
        (Step(probe_crash, may_crash_at=PLACE),),
        functools.partial(judge, how=How.SIGNAL),
        Level.GATE,
        hardware=True,
    ),
)
