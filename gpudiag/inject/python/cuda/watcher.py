"""Waits for each kernel before the next is launched, so that a fault is put down to the right one.

The user's kernels are waited for at once. A library's on the default stream, which are most, run
while Python goes on to the next launch.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from ...events import Fault, LaunchRecord, Place
from ..event_writer import EventWriter
from ..places import here, here_or_main
from . import canaries, cupti, driver
from .blocks import Block
from .callbacks import INTS, WORDS
from .kernels import Images, LaunchedKernel
from .launch_call import COOPERATIVE, EXTENDED, PLAIN, Arena, Call, LaunchCall, read_call

# By CUPTI's number: the form of the call, and the stream that a null one stands for.
_LAUNCHES = {307: (PLAIN, 0), 652: (EXTENDED, 0), 477: (COOPERATIVE, 0)}
_LAUNCHES |= {442: (PLAIN, 2), 653: (EXTENDED, 2), 478: (COOPERATIVE, 2)}
_GRAPH_LAUNCHES = {514: 0, 515: 2}
_LOADS = (19, 20, 678)  # cuModuleLoadData, its Ex form, and cuLibraryLoadData
_MODULE_LOADED, _MODULE_UNLOADING = 6, 7
# Of the words of CUpti_CallbackData:
_SITE, _PARAMETERS, _RESULT, _SYMBOL = 0, 2, 3, 4
_words_at = (ctypes.c_uint64 * 8).from_address


class WatchedMemory(Protocol):
    """What the watcher needs of memory.py."""

    events: EventWriter
    faulted: bool
    pools: dict[int, Any]

    def find(self, address: int, ask_the_driver: bool) -> Block | None: ...
    def unmap_now(self, block: Block) -> None: ...
    def on_own_error(self, error: Exception) -> None: ...
    def hit(
        self, hit: canaries.Hit, place: Place | None, record: LaunchRecord | None = None
    ) -> None: ...
    def sticky_error(
        self,
        code: int,
        place: Place | None = None,
        record: LaunchRecord | None = None,
        in_graph: bool = False,
    ) -> None: ...


class LaunchWatcher:
    def __init__(self, memory: WatchedMemory) -> None:
        self._memory, self._events = memory, memory.events
        self._kernels: dict[int, LaunchedKernel] = {}
        self._images, self._arena = Images(), Arena()
        self._audits: tuple[canaries.Audit, ...] = ()  # before a kernel, and after it
        self._guarded: list[Block] = []
        # Held from a launch's start to its end, or another thread's fault would be put down to it.
        self._turn = threading.Lock()
        self._thread = self._stream = 0  # of the launch that is under way
        self._kernel: LaunchedKernel
        self._launch: LaunchCall | None = None
        self._unverified: tuple[LaunchedKernel, Call, Place | None] | None = None
        self._snapshots = self._events.settings.snapshots
        self._wait = driver.function("cuStreamSynchronize", 1)
        self.launches = 0
        wanted = [(cupti.DRIVER, number) for number in (*_LAUNCHES, *_GRAPH_LAUNCHES, *_LOADS)]
        wanted += [(cupti.RESOURCE, _MODULE_LOADED), (cupti.RESOURCE, _MODULE_UNLOADING)]
        self.stop: Callable[[], object] = cupti.subscribe(
            self._events.settings.cupti, self._on_callback, wanted
        )

    def _on_callback(self, _nothing: int, domain: int, number: int, data: int) -> None:
        try:
            if domain != cupti.DRIVER:
                self._on_module(number, _words_at(data))
            elif number in _LAUNCHES:
                (self._after if WORDS[data >> 3] & 1 else self._before)(number, data >> 3)
            elif not (words := _words_at(data))[_SITE] & 1:
                if number in _GRAPH_LAUNCHES:
                    self._verify()
            elif not INTS[words[_RESULT] >> 2]:
                self._after_another(number, _words_at(words[_PARAMETERS]))
        except Exception as error:  # noqa: BLE001 - it could not get out of the callback
            self._memory.on_own_error(error)

    def _on_module(self, number: int, words: Any) -> None:
        if number == _MODULE_LOADED:
            _, size, address = _words_at(words[2])[:3]
            self._images.loaded(address, size)
        else:
            self._kernels = {}  # their handles may be given to others

    def _after_another(self, number: int, parameters: Any) -> None:
        if number in _LOADS:
            self._images.given(_words_at(parameters[0])[0], parameters[1])
            return
        self._events.coverage_gap("graph")
        if (code := self._wait(parameters[1] or _GRAPH_LAUNCHES[number])) in driver.STICKY:
            self._memory.sticky_error(code, here_or_main(), in_graph=True)

    def _before(self, number: int, data: int) -> None:
        form, default = _LAUNCHES[number]
        at = WORDS[data + _PARAMETERS] >> 3
        if form is EXTENDED:
            handle, stream = WORDS[at + 1], WORDS[(WORDS[at] >> 3) + 4] or default
        else:
            handle, stream = WORDS[at], WORDS[at + 5] or default
        if stream and driver.is_capturing(stream):
            self._events.coverage_gap("graph")
            return
        thread = threading.get_ident()
        if self._memory.faulted or self._thread == thread or not handle:
            return
        if (kernel := self._kernels.get(handle)) is None:
            symbol = ctypes.string_at(name) if (name := WORDS[data + _SYMBOL]) else b"?"
            kernel = self._kernels[handle] = LaunchedKernel(handle, symbol.decode(errors="replace"))
        self._turn.acquire()
        self._thread, self._kernel, self._stream, self._launch = thread, kernel, stream, None
        if self._unverified:
            self._verify()
        if self._snapshots or not kernel.library:
            self._launch = LaunchCall(kernel, read_call(kernel, form, at), self._memory.find)
            if not kernel.library:
                self._prepare(self._launch, stream)
            if self._snapshots:
                self._launch.snapshot(self._arena, stream)

    def _verify(self) -> None:
        if self._unverified and (code := self._wait(0)) in driver.STICKY:
            self._memory.sticky_error(code)
        self._unverified = None

    def suspect(self) -> tuple[Place | None, LaunchRecord | None]:
        """Return the one launch that has not been waited for, which must have caused a fault."""
        if not self._unverified:
            return None, None
        kernel, call, place = self._unverified
        launch = LaunchCall(kernel, call, self._memory.find)
        return place or here_or_main(), launch.record(self._events, self._images.of(kernel))

    def _prepare(self, launch: LaunchCall, stream: int) -> None:
        """Canaries are looked at before the kernel too, or it would be blamed for earlier work."""
        self._audits = self._audits or (canaries.Audit(), canaries.Audit())
        self._guarded = []
        for block in launch.blocks:
            if block.queue is None:
                self._events.coverage_gap("foreign-memory", launch.kernel.symbol)
            elif block.reuse_from and not block.handle:
                self._events.coverage_gap("freed-unfenced", launch.kernel.symbol)
            elif block.reuse_from:
                self._memory.unmap_now(block)
            else:
                if block.stream not in (stream, None):  # where its canary may still be queued
                    self._wait(block.stream)
                self._audits[0].request(block, stream)
                canaries.arm(stream, block, canaries.after)  # a library may have written there
                if not block.has_front:
                    canaries.arm(stream, block, canaries.before)
                    block.has_front, block.usual = True, False
                self._guarded.append(block)

    def _after(self, number: int, data: int) -> None:
        if self._thread != threading.get_ident():
            return
        try:
            if code := INTS[WORDS[data + _RESULT] >> 2]:
                self._was_not_launched(code, number, data)
            elif self._kernel.may_wait:
                self.launches += 1
                # Another stream may be destroyed meanwhile, and another device made current.
                if not (self._launch or self._stream) and len(self._memory.pools) == 1:
                    self._unverified = self._kernel, self._call(number, data), here()
                    return
                if not self._kernel.library:
                    self._request_canaries()
                if (code := self._wait(self._stream)) in driver.STICKY:
                    self._memory.sticky_error(code, here_or_main(), self._record(number, data))
                elif not (code or self._kernel.library):
                    for hit in self._audits[0].hits(all_arrived=True):
                        self._memory.hit(hit, here_or_main())
                    for hit in self._audits[1].hits(all_arrived=True):
                        self._memory.hit(hit, here_or_main(), self._record(number, data))
        finally:
            self._thread = 0
            self._turn.release()

    def _was_not_launched(self, code: int, number: int, data: int) -> None:
        if self._audits and not self._wait(self._stream):  # for the copies that came before it
            for hit in self._audits[0].hits(all_arrived=True):
                self._memory.hit(hit, here_or_main())
        if code in driver.STICKY:  # from earlier work
            self._memory.sticky_error(code, here_or_main())
        elif code in driver.REFUSALS and self._events.is_new(("refused", self._kernel.symbol)):
            record, kernel = self._record(number, data), self._kernel
            wide = kernel.allows_wide_clusters()
            # The limit of dynamic shared memory is now that of any opt-in which the program made.
            limits = kernel.limits(record.launch.block, record.launch.shared)
            opted_in = record.launch.shared <= (limits.dynamic_shared or 0)
            launch = replace(record.launch, shared_opt_in=opted_in, cluster_opt_in=wide)
            record = replace(record, launch=launch, limits=limits)
            self._events.write(Fault("refused", driver.error_name(code), record, here_or_main()))

    def _request_canaries(self) -> None:
        try:
            for block in self._guarded:
                self._audits[1].request(block, self._stream)
        except driver.CudaError as error:
            if error.code not in driver.STICKY:  # which the wait then gives too
                raise

    def _call(self, number: int, data: int) -> Call:
        return read_call(self._kernel, _LAUNCHES[number][0], WORDS[data + _PARAMETERS] >> 3)

    def _record(self, number: int, data: int) -> LaunchRecord:
        launch = self._launch or LaunchCall(
            self._kernel, self._call(number, data), self._memory.find
        )
        return launch.record(self._events, self._images.of(launch.kernel))
