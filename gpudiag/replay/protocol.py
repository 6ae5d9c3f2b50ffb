"""What the parent asks of the worker that runs a user's kernel, and what it hears back."""

from dataclasses import dataclass

from gpudiag.backends.protocol import Edge, Fence, Limits
from gpudiag.replay.case import Case, Role

RUNNING = "running the kernel"
MARGIN = 256 << 10
GUARD_BYTES = 32 << 30  # as far as a 32-bit index reaches, with elements of 8 bytes
ALIGNMENT = 256  # what cudaMalloc guarantees, and more than OpenCL does


@dataclass(frozen=True)
class Placement:
    """How much can be touched before and after a buffer: at least that, or at `exact` just that."""

    before: int = MARGIN
    after: int = MARGIN
    exact: Edge | None = None
    shift: int = 0  # off the alignment, where no edge is exact
    readable_beyond: bool = False  # past the exact edge, only a write faults


@dataclass(frozen=True)
class LaunchRequest:
    case: Case
    placements: tuple[Placement, ...] = ()  # one for each argument; () for the usual
    canary: int = 0  # which values lie beside the buffers
    argument: int = 0  # the one that a comparison varies
    edge: Edge = Edge.END
    mirrored: bool = False  # threads and blocks take their turns in the opposite order
    seconds: float = 0.0  # to spend on repeats


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str = ""
    role: Role | None = None  # None where it is not known
    nbytes: int | None = None  # of a scalar


@dataclass(frozen=True)
class Signature:
    symbol: str
    parameters: tuple[Parameter, ...]
    limits: Limits
    max_threads: int
    required_block: tuple[int, ...] | None
    static_shared: int
    fence: Fence
    has_atomics: bool
    can_mirror: bool
    memory: int  # bytes that the buffers may take


@dataclass(frozen=True)
class OutOfBoundsWrite:
    """Canary bytes that changed; the distance is in bytes, 1 being the one next to the buffer."""

    argument: int
    edge: Edge
    farthest: int


@dataclass(frozen=True)
class Difference:
    argument: int
    elements: int
    first: int
    values: tuple[str, str]


@dataclass(frozen=True)
class LaunchResult:
    signature: Signature | None = None
    rejected: str | None = None  # why the kernel cannot be built, or take these arguments
    refused: str | None = None  # the driver's error at the launch
    timed_out: bool = False
    seconds: float = 0.0
    strays: tuple[OutOfBoundsWrite, ...] = ()
    runs: int = 1
    difference: Difference | None = None
    fault: str | None = None  # filled in by the parent: the error or signal that ended the worker
