"""Something wrong with a user's kernel, with all that is needed to show it again."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from gpudiag.backends.protocol import Edge
from gpudiag.model.result import Blame, Finding, Metric
from gpudiag.model.strenum import StrEnum
from gpudiag.replay.case import Case


class Proof(StrEnum):
    """How an exported script shows it."""

    LAUNCH = "launch"  # by itself: an error, or a crash
    TIMEOUT = "timeout"
    FENCE = "fence"
    CANARY = "canary"
    BESIDE = "beside"  # results change with what lies beside a buffer
    REPEAT = "repeat"
    MIRROR = "mirror"
    HALVES = "halves"
    GARBAGE = "garbage"


async def never(_case: Case) -> bool:
    return False


@dataclass(frozen=True)
class Defect:
    check: str
    code: str
    message: str
    action: str
    proof: Proof
    shows_in: Callable[[Case], Awaitable[bool]]  # whether another case fails in the same way
    number: int | None = None  # of the argument
    name: str | None = None
    edge: Edge | None = None
    gap: int = 0  # bytes between the buffer and its fence, for alignment
    metrics: Mapping[str, Metric] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return f"{self.code} {self.name} {self.edge} {self.metrics.get('access')}"

    def finding(self) -> Finding:
        return Finding(
            self.code, Blame.CODE, self.message, self.action, self.kind, argument=self.name
        )
