"""Which experiments can matter for a failure, the likeliest first."""

import sys
from collections.abc import Iterator
from pathlib import Path

from gpudiag.bisect.experiment import Experiment
from gpudiag.bisect.experiments.caches import Caches
from gpudiag.bisect.experiments.earlier_tests import EarlierTests
from gpudiag.bisect.experiments.environment import Environment
from gpudiag.bisect.experiments.switches import Switch
from gpudiag.bisect.places import GoodPlace
from gpudiag.bisect.runs import Run, Setup
from gpudiag.host import loader
from gpudiag.knowledge import table


def experiments(
    failing: Setup, failure: Run, good: GoodPlace | None, scratch: Path
) -> Iterator[Experiment]:
    return (each for each in _in_order(failing, failure, good, scratch) if each.suspects)


def _in_order(
    failing: Setup, failure: Run, good: GoodPlace | None, scratch: Path
) -> Iterator[Experiment]:
    diagnosed = failure.diagnosis.failure_class if failure.diagnosis else ""
    failure_class = diagnosed or ("timeout" if failure.code is None else "")
    has_cuda = "libcuda.so.1" in loader.resolve(sys.executable, ["libcuda.so.1"], failing.environ)
    switches = table("switches.toml")["switch"] if has_cuda else []
    if good:
        yield Environment(failing, good, scratch)
    if failure.test:
        yield EarlierTests(failing, failure.test, failure.tests)
    yield from (Switch(failing, each) for each in switches if failure_class in each["after"])
    # The caches come first, since unsetting a cache's variable would cure it for a wrong reason.
    yield Caches(failing, scratch)
    if not good:
        yield Environment(failing, None, scratch)
    yield from (Switch(failing, each) for each in switches if failure_class not in each["after"])
