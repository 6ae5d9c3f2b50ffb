"""What the parent asks of the worker that runs a user's kernel, and what the worker answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpudiag.backends.protocol import Edge, Fence
from gpudiag.launch.limits import LaunchLimits
from gpudiag.launch.record import Launch
from gpudiag.model.strenum import StrEnum
from gpudiag.standalone.buffers import MARGIN

RUNNING = "running the kernel"
PAUSE_KERNEL = "gpudiag_pause"
USUAL_TIMEOUT_S = 10.0


@dataclass(frozen=True)
class Placement:
    """Bytes that can be touched before and after a buffer: at least so many, or exactly."""

    before: int = MARGIN
    after: int = MARGIN
    exact: Edge | None = None
    shift: int = 0  # moves the buffer off the usual alignment, where no edge is exact
    readable_beyond: bool = False  # past the exact edge, only a write faults

    @staticmethod
    def at(edge: Edge | None, gap: int) -> "Placement":
        """Put one edge against the fence. `gap` keeps the buffer aligned, if that is its end."""
        if edge is Edge.END:
            return Placement(after=gap, exact=edge)
        return Placement(before=0, exact=edge) if edge else Placement()


@dataclass(frozen=True)
class LaunchRequest:
    launch: Launch
    placements: tuple[Placement, ...] = ()  # one for each buffer; () for the usual
    canary: int = 0  # which kind of values lies beside the buffers
    buffer: int = 0  # the one that a comparison varies
    compared: tuple[int, ...] | None = None  # the buffers; None for all that can be
    nan_in: int | None = None  # the buffer in which a new NaN is a failure
    expected: str = ""  # the .npy file that `buffer` is compared with
    edge: Edge = Edge.END
    mirrored: bool = False  # threads and blocks take their turns in the opposite order
    seconds: float = 0.0  # to spend on repeats
    timeout: float = USUAL_TIMEOUT_S
    variables: Mapping[str, str] = field(default_factory=dict)  # for the driver, before it loads


class ParameterKind(StrEnum):
    BUFFER = "buffer"
    SCALAR = "scalar"
    LOCAL = "local"
    IMAGE = "image"
    SAMPLER = "sampler"


@dataclass(frozen=True)
class Parameter:
    """A parameter as the kernel declares it. What is not known is None or ""."""

    name: str | None = None
    type: str = ""
    kind: ParameterKind | None = None
    nbytes: int | None = None
    is_const: bool = False  # of what it points to


@dataclass(frozen=True)
class KernelSignature:
    name: str
    parameters: tuple[Parameter, ...]
    template: str = ""  # the parameters of a template that has not been given its arguments


@dataclass(frozen=True)
class KernelInfo:
    symbol: str
    parameters: tuple[Parameter, ...]
    limits: LaunchLimits
    fence: Fence
    has_atomics: bool
    can_mirror: bool
    memory: int  # bytes that the buffers may take
    cubin: str | None = None  # the file that nvcc made of the source


@dataclass(frozen=True)
class OutOfBoundsWrite:
    buffer: int
    edge: Edge
    farthest: int  # in bytes; 1 is the byte next to the buffer


@dataclass(frozen=True)
class Mismatch:
    """Two runs left different values in a buffer."""

    buffer: int
    elements: int
    first: int
    values: tuple[str, str]


@dataclass(frozen=True)
class Divergence:
    """The first block whose threads do not all come to the same barrier first."""

    block: int
    threads: int
    barrier: int  # from 1, in the order of the source
    reaching: int
    other: int  # another barrier that some come to; 0 if they end


@dataclass(frozen=True)
class LaunchResult:
    info: KernelInfo | None = None
    rejected: str | None = None  # why the kernel cannot be built, or take these arguments
    refused: str | None = None  # the driver's error at the launch
    timed_out: bool = False
    seconds: float = 0.0
    writes: tuple[OutOfBoundsWrite, ...] = ()
    runs: int = 1
    mismatch: Mismatch | None = None
    divergence: Divergence | None = None
    signatures: tuple[KernelSignature, ...] = ()
    use: Literal["none", "read", "write"] | None = None  # of the request's buffer
    digests: tuple[str, ...] = ()  # of each run's results
    runs_with_a_nan: int = 0
    fault: str | None = None  # filled in by the parent: the error or signal that ended the worker

    @property
    def ending(self) -> str:
        if self.timed_out:
            return "no end in time"
        wrote = "a write outside a buffer" if self.writes else "no failure"
        return self.fault or self.refused or wrote
