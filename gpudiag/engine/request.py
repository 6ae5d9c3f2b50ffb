"""A request to the engine."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from gpudiag.engine.acceptance import Rule
from gpudiag.model.device import Backend, Device
from gpudiag.model.report import Report
from gpudiag.model.result import Result
from gpudiag.probe.bench import Options
from gpudiag.probe.declaration import Check, Isolation, Scope

if TYPE_CHECKING:
    from gpudiag.engine.task import Task


class Review(Protocol):
    """Results that are drawn from all the others."""

    def start(self, devices: Sequence[Device]) -> None:
        """Hear of the devices before any check runs. An exception ends the run."""

    def results(self, now: Report) -> Iterable[Result]: ...


@dataclass(frozen=True, kw_only=True)
class Request:
    command: tuple[str, ...]
    checks: tuple[Check, ...]
    # In place of checks. Importing them takes as long as listing the devices, so the two overlap.
    select_checks: Callable[[], tuple[Check, ...]] | None = None
    task: "Task | None" = None  # in place of checks
    review: Review | None = None
    node: str | None = None  # in place of the host's name
    seed: int
    hang_timeout: float
    deadline: float | None = None
    backend: Backend | None = None
    devices: tuple[str, ...] = ()
    allow_cpu: bool = False
    expect_gpus: int | None = None
    strict: bool = False
    lists_devices: bool = True
    accepted: tuple[Rule, ...] = ()
    config: str | None = None  # the file that gave defaults and `accepted`
    options: Options = field(default_factory=Options)
    rerun: str | None = None  # in place of the `gpudiag check` line that a result would carry

    @property
    def checks_devices(self) -> bool:
        return any(check.scope is not Scope.HOST for check in self.checks)

    @property
    def needs_streams(self) -> bool:
        """In the shared workers, which may start before the checks are known."""
        shared = (check for check in self.checks if check.isolation is Isolation.SHARED)
        return bool(self.select_checks) or any(check.streams for check in shared)

    @property
    def asked_for(self) -> tuple[Backend, ...]:
        prefixes = {name.lower().partition(":")[0] for name in self.devices}
        return tuple(each for each in Backend if each is self.backend or each in prefixes)

    @property
    def backends(self) -> tuple[Backend, ...]:
        """The backends to load. One that was not asked for must not be able to break the run."""
        if self.backend:
            return (self.backend,)
        all_by_id = all(":" in name for name in self.devices) and self.expect_gpus is None
        return (all_by_id and self.asked_for) or tuple(Backend)
