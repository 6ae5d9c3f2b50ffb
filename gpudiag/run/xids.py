"""The Xids, and the fatal SXids of NVSwitches, that are logged while the command runs."""

import os
from dataclasses import replace

from gpudiag.host import kernel_log, system
from gpudiag.host.kernel_log import SXid, Xid
from gpudiag.host.tree import Tree
from gpudiag.model.device import Device
from gpudiag.probe.outcome import Outcome, not_applicable, passed


class Xids:
    def __init__(self) -> None:
        self._tree = Tree(os.environ)
        self._before = self._read()
        self.new: tuple[Xid | SXid, ...] = ()

    def _read(self) -> tuple[Xid | SXid, ...] | None:
        try:
            of_gpus, of_switches = kernel_log.read(self._tree)
        except OSError:
            return None
        return *of_gpus, *(each for each in of_switches if each.fatal)

    def until_now(self) -> None:
        counts = {(each.number, each.slot): each.count for each in self._before or ()}
        last = max((each.sequence for each in self._before or ()), default=-1)
        self.new = tuple(
            replace(each, count=max(1, each.count - counts.get((each.number, each.slot), 0)))
            for each in self._read() or ()
            if each.sequence > last
        )

    @property
    def _of_gpus(self) -> tuple[Xid, ...]:
        return tuple(each for each in self.new if isinstance(each, Xid))

    @property
    def addresses(self) -> list[int]:
        """Only where one fault was logged: of several, any may be another process's."""
        told = [
            each.address
            for each in self._of_gpus
            for _ in range(min(2, each.count))
            if each.address
        ]
        return [] if told[1:] else told

    def outcome(self, devices: tuple[Device, ...]) -> Outcome:
        """The log is the whole machine's, so only the GPUs that the command could see count."""
        from gpudiag.checks.health import xid  # slow to import, and a sound run never asks

        if self._before is None:
            return not_applicable("the kernel's log cannot be read")
        if not self.new:
            return passed("no Xid was logged while it ran", xids=0)
        slots = {d.pci.partition(".")[0]: d.id for d in reversed(devices) if d.pci}
        uptime = system.uptime_s(self._tree)
        of_switches = tuple(each for each in self.new if isinstance(each, SXid)) or None
        after = xid.XidLog(self._of_gpus, uptime, slots, of_switches)
        return xid.judge(xid.XidLog((), uptime, slots), after)
