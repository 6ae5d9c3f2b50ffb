"""One launch of a pyopencl kernel, and its record."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field
from typing import Any

from ..journal import EventWriter
from ..places import Place


@dataclass
class Given:
    """A buffer, which may be several arguments."""

    buffer: Any
    numbers: list[int] = field(default_factory=list)
    size: int = 0
    shadow: Any = None
    digest: bytes | None = None  # of the shadow, before the launch
    saved: bytearray | None = None

    def record(self, events: EventWriter) -> dict[str, Any]:
        freed = getattr(self.buffer, "_gpudiag_freed", None)
        return {
            "address": self.shadow.address if self.shadow else 0,
            "size": self.size,
            "guard": "freed" if freed else self.shadow.guard if self.shadow else "none",
            "span": self.shadow.span if self.shadow else (0, 0),
            "allocated": getattr(self.buffer, "_gpudiag_allocated", None),
            "freed": freed,
            "data": self.saved and events.keep(memoryview(self.saved)),
        }


class Launch:
    """It asks the driver everything beforehand, since it may be recorded in a signal handler."""

    def __init__(
        self, cl: Any, queue: Any, kernel: Any, sizes: dict[str, Any], place: Place | None
    ) -> None:
        self.place, self.given = place, list[Given]()
        self.replayable, self.has_unfenced = True, False
        device = queue.device
        self.name: str = kernel.function_name
        self._facts = {
            "api": "opencl",
            "kernel": self.name,
            "device": f"{device.platform.name}: {device.name}",
            "python_path": os.path.dirname(os.path.dirname(cl.__file__)),
            **sizes,
        }
        with contextlib.suppress(OSError):
            self._facts["folder"] = os.getcwd()
        known = kernel.__dict__.get("_gpudiag_arguments", {})
        self._arguments = [self._argument(cl, n, known.get(n, ...)) for n in range(kernel.num_args)]
        with contextlib.suppress(cl.Error):  # only a build with -cl-kernel-arg-info has them
            for number, argument in enumerate(self._arguments):
                argument["name"] = kernel.get_arg_info(number, cl.kernel_arg_info.NAME)

    def _argument(self, cl: Any, number: int, value: Any) -> dict[str, Any]:
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, cl.LocalMemory):
            return {"local": value.size}
        if value is None:
            return {}
        handle = getattr(value, "_gpudiag_handle", None)
        value = handle if handle and handle.reference_count > 1 else value
        if hasattr(value, "_gpudiag_freed"):
            self.given.append(Given(value, [number]))
            return {"pointers": [(0, len(self.given) - 1, 0)]}
        if isinstance(value, cl.MemoryObjectHolder) and not isinstance(value, cl.Image):
            alike = (
                n for n, g in enumerate(self.given) if g.size and g.buffer.int_ptr == value.int_ptr
            )
            if (index := next(alike, len(self.given))) == len(self.given):
                self.given.append(
                    Given(value, size=getattr(value, "_gpudiag_size", 0) or value.size)
                )
            self.given[index].numbers.append(number)
            return {"pointers": [(0, index, 0)]}
        self.replayable = False
        self.has_unfenced |= not isinstance(value, (cl.Image, cl.Sampler))  # such as SVM
        return {}

    def record(self, events: EventWriter, source: str | None, options: str) -> dict[str, Any]:
        usable = self.replayable and source
        return {
            **self._facts,
            "module": events.keep(os.fsencode(source or "")) if usable else None,
            "options": options,
            "arguments": self._arguments,
            "buffers": [given.record(events) for given in self.given],
        }
