"""Helpers for checks that record only whether a kernel was right at each of several stages."""

from collections.abc import Callable, Mapping

from gpudiag.backends import breadcrumbs
from gpudiag.backends.protocol import Context
from gpudiag.probe.bench import Bench
from gpudiag.probe.outcome import Outcome, failed, passed, wrong_result

Stages = Mapping[str, bool]  # the keys are words that can follow "a wrong result"


def prove(bench: Bench, context: Context, stage: str) -> dict[str, bool]:
    from gpudiag.checks.workloads.chain import works

    breadcrumbs.at(stage)
    return {stage: works(context, bench.rng())}


def all_right(summary: str) -> Callable[..., Outcome]:
    """A judge of any number of steps that each return `Stages`."""

    def judge(*steps: Stages) -> Outcome:
        wrong = [stage for stages in steps for stage, right in stages.items() if not right]
        return failed(*map(wrong_result, wrong)) if wrong else passed(summary)

    return judge
