"""Give up on a device on which further checks would only fail or hang in the same way."""

from collections import Counter
from collections.abc import Collection

from gpudiag.engine.evaluate import obstacle
from gpudiag.engine.jobs import Job
from gpudiag.model.device import Device
from gpudiag.model.result import How
from gpudiag.workers.supervisor import Attempt

HANGS_TO_GIVE_UP = 2


class StuckDevices:
    def __init__(self, devices: Collection[Device]) -> None:
        self._devices = devices
        self._given_up: dict[str, str] = {}  # device id: why
        self._hangs: Counter[str] = Counter()

    def why_given_up(self, job: Job) -> str | None:
        return next(filter(None, (self._given_up.get(d.id) for d in job.devices)), None)

    def give_up_if_stuck(self, job: Job, attempt: Attempt) -> None:
        if not job.devices or attempt.ending.how is How.RETURNED:
            return
        device = job.devices[0]
        self._hangs[device.id] += attempt.ending.hung
        if attempt.ending.how is How.UNKILLABLE:
            for entry in self._devices:
                if entry.physical_id == device.physical_id:
                    self._given_up[entry.id] = "a process is stuck on the device"
        elif attempt.limit and attempt.ending.hung:
            self._given_up[device.id] = attempt.limit.problem
        elif self._hangs[device.id] >= HANGS_TO_GIVE_UP:
            self._given_up[device.id] = "the device keeps hanging"
        elif outcome := obstacle(attempt.last_words):
            self._given_up[device.id] = outcome.summary
