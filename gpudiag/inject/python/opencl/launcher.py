"""Runs each kernel on shadows of its buffers, and waits for it."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from typing import Any

from ..journal import EventWriter, flush
from ..places import here
from . import crashes, shadows
from .launch import Given, Launch

_VECTOR = re.compile(r"(?:\b|=)u?(char|short|half|int|float|long|double)(2|3|4|8|16)\b")
_BYTES = {"char": 1, "short": 2, "half": 2, "int": 4, "float": 4, "long": 8, "double": 8}
_WIDEST_LOAD = 64
_REFUSALS = {-5, -53, -54, -55, -56, -63}


class Launcher:
    def __init__(self, cl: Any, events: EventWriter) -> None:
        self._cl, self._events = cl, events
        self._enqueue, self._set_arg = cl.enqueue_nd_range_kernel, cl.Kernel.set_arg
        self.programs: dict[int, tuple[str | None, str]] = {}  # source and options
        self.gates: list[Any] = []  # user events, which the program has yet to set
        self._can_guard: dict[int, bool] = {}
        self._turn = threading.RLock()

    def enqueue(
        self,
        queue: Any,
        kernel: Any,
        global_work_size: Any,
        local_work_size: Any,
        global_work_offset: Any = None,
        wait_for: Any = None,
        g_times_l: bool = False,
        allow_empty_ndrange: bool = False,
    ) -> Any:
        sizes = global_work_size, local_work_size, global_work_offset
        wait_for = list(wait_for or ())

        def start() -> Any:
            return self._enqueue(queue, kernel, *sizes, wait_for, g_times_l, allow_empty_ndrange)

        with self._turn:
            self.gates[:] = [gate for gate in self.gates if gate.command_execution_status > 0]
            if self.gates:
                self._events.gap("user-event")
                return start()
            try:
                launch = Launch(self._cl, queue, kernel, _sizes(*sizes, g_times_l), here())
            except (TypeError, ValueError, AttributeError):
                return start()  # which says what is wrong with the call
            source, options = self.programs.get(kernel.program.int_ptr, (None, ""))

            def told() -> dict[str, Any]:
                record = launch.record(self._events, source, options)
                return {"launch": record, "place": launch.place}

            for given in launch.given:
                if hasattr(given.buffer, "_gpudiag_freed"):
                    self._events.fault(kind="freed", culprit=given.record(self._events), **told())
                    self._events.stop("a kernel is given a buffer that has been released")
            for event in wait_for:
                event.wait()
            queue.finish()
            try:
                self._shadow(queue, kernel, launch, _alignment(source, options))
                return self._run(queue, kernel, launch, start, told)
            finally:
                for given in launch.given:
                    if given.shadow:
                        for number in given.numbers:
                            self._set_arg(kernel, number, given.buffer)
                        given.shadow.free()

    def _shadow(self, queue: Any, kernel: Any, launch: Launch, align: int) -> None:
        cl, events, device = self._cl, self._events, queue.device.int_ptr
        if device not in self._can_guard:
            self._can_guard[device] = shadows.can_guard(cl, queue)
            events.write("fencing")
        align = events.align or align
        if launch.has_unfenced:
            events.gap("foreign-memory", launch.name)
        for given in launch.given:
            if events.snapshots:
                given.saved = bytearray(given.size)
            try:
                if _overlaps_another(cl, given, launch.given):
                    events.gap("overlap", launch.name)
                    launch.replayable = False
                    continue
                if self._can_guard[device]:
                    given.shadow = shadows.AgainstGuardPages(
                        cl, queue, given.size, align, at_start=events.at_start
                    )
                else:
                    given.shadow = shadows.BetweenCanaries(cl, queue, given.size)
            except (MemoryError, cl.Error):
                events.gap("no-room", launch.name)
                continue
            cl.enqueue_copy(queue, given.shadow.buffer, given.buffer, byte_count=given.size).wait()
            given.digest = given.shadow.digest()
            if given.saved:
                cl.enqueue_copy(queue, given.saved, given.shadow.buffer)
            for number in given.numbers:
                self._set_arg(kernel, number, given.shadow.buffer)
            events.counts["allocations"] += 1
            events.counts["unfenced"] += not self._can_guard[device]

    def _run(self, queue: Any, kernel: Any, launch: Launch, start: Any, told: Any) -> Any:
        cl, events = self._cl, self._events

        def crashed(name: str, address: int) -> None:
            events.fault(kind="error", error=name, address=address, **told())
            flush()

        on_cpu = queue.device.type & cl.device_type.CPU
        with crashes.heard_by(crashed) if on_cpu else contextlib.nullcontext():
            try:
                event = start()
            except cl.Error as error:
                if error.code in _REFUSALS and events.is_new(("refused", launch.name)):
                    (fields := told())["launch"]["limits"] = _limits(cl, queue.device, kernel)
                    events.write("fault", kind="refused", error=_name(cl, error), **fields)
                raise
            try:
                event.wait()
                queue.finish()
            except cl.Error as error:
                events.fault(kind="error", error=_name(cl, error), **told())
                raise
        events.counts["launches"] += 1
        events.totals()  # the process may be killed
        constant = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
        for given in (each for each in launch.given if each.shadow):
            if (offset := given.shadow.damage()) is not None:
                events.fault(kind="canary", culprit=given.record(events), offset=offset, **told())
                events.stop("a kernel has written outside a buffer")
            changed = given.digest is None or given.digest != given.shadow.digest()
            if changed and given.buffer.flags & constant != constant:  # that may not be writable
                cl.enqueue_copy(
                    queue, given.buffer, given.shadow.buffer, byte_count=given.size
                ).wait()
        return event


@functools.lru_cache(256)
def _alignment(source: str | None, options: str) -> int:
    """The compiler may load a vector with an instruction that needs its alignment."""
    if not source or re.search(r"##|#\s*include", source):
        return _WIDEST_LOAD
    vectors = _VECTOR.findall(f"{source} {options}")
    return max((_BYTES[kind] * int(count.replace("3", "4")) for kind, count in vectors), default=1)


def _sizes(threads: Any, block: Any, offset: Any, g_times_l: bool) -> dict[str, Any]:
    given = threads, block, offset
    threads, block, offset = ([] if each is None else [*map(int, each)] for each in given)
    if g_times_l and block:
        axes = max(len(threads), len(block))
        threads, block = (each + [1] * (axes - len(each)) for each in (threads, block))
        threads = [count * size for count, size in zip(threads, block)]
    return {"threads": threads, "block": block, "offset": offset}


def _overlaps_another(cl: Any, given: Given, everything: list[Given]) -> bool:
    """Parts of one buffer may, and their shadows would not."""

    def extent(each: Given) -> tuple[int, int, int]:
        whole = each.buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or each.buffer
        return whole.int_ptr, each.buffer.offset, each.buffer.offset + each.size

    whole, start, end = extent(given)
    others = (extent(each) for each in everything if each is not given)
    return any(other == whole and begin < end and start < stop for other, begin, stop in others)


def _name(cl: Any, error: Any) -> str:
    name = cl.status_code.to_string(error.code, "%d")
    return f"CL_{name}" if name[0].isalpha() else f"OpenCL error {name}"


def _limits(cl: Any, device: Any, kernel: Any) -> dict[str, Any]:
    info = cl.kernel_work_group_info
    return {
        "threads": device.max_work_group_size,
        "block": device.max_work_item_sizes[:3],
        "shared": device.local_mem_size,
        "kernel_threads": kernel.get_work_group_info(info.WORK_GROUP_SIZE, device),
        "static_shared": kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device),
        "required_block": kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, device),
    }
