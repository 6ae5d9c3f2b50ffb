"""Ray, through a driver in a process of its own: it can hang, print and take signals."""

import asyncio
import importlib.util
import json
import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from gpudiag.fleet.children import Child
from gpudiag.fleet.scheduler import Answer, Engine, NoFleet, Order, digest_of, not_tested

MARK = b"gpudiag-event "
_ENDING_S = 10.0
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; from gpudiag.fleet import ray_driver as d; d.main()"
)


class Ray(Engine):
    def __init__(self, address: str | None) -> None:
        super().__init__()
        self._address, self._connected = address, False

    async def run(self, order: Order, only: Sequence[str] | None) -> None:
        if not importlib.util.find_spec("ray"):
            raise NoFleet(
                "Ray is not installed. Install gpudiag[ray], in the cluster's version of Ray."
            )
        with tempfile.TemporaryDirectory(prefix="gpudiag-", ignore_cleanup_errors=True) as home:
            await self._drive(order, only, home)

    async def _drive(self, order: Order, only: Sequence[str] | None, home: str) -> None:
        told = {"address": self._address, "home": home, "only": only, "until": order.until}
        told |= {"arguments": order.arguments, "program": order.program}
        environ = {"RAY_USAGE_STATS_ENABLED": "0", **os.environ}
        child = await Child.start(
            [sys.executable, "-c", _BOOT, json.dumps(told), *sys.path], environ
        )
        child.on_output = lambda: self._hear(child.out)
        try:
            await child.finish()
        except asyncio.CancelledError:
            child.on_output = lambda: None
            child.send(signal.SIGTERM)
            await Child.end([child], _ENDING_S if self._connected else 1)
            raise
        last = child.err.strip().rpartition("\n")[2][:300]
        if not self._connected:
            raise NoFleet(f"Ray cannot be used: {last}")
        for name in list(self.pending):
            self.arrived(not_tested(name, "no-answer", f"the connection to Ray was lost ({last})"))

    def _hear(self, out: bytearray) -> None:
        end = out.rfind(b"\n") + 1
        lines, out[:end] = out[:end].split(b"\n"), b""
        for line in lines:
            if line.startswith(MARK):
                self._take(json.loads(line[len(MARK) :]))

    def _take(self, event: Any) -> None:
        if "nodes" in event:
            self._connected = True
            self.planned(event["nodes"])
            self.pending.update(
                dict.fromkeys(event["nodes"], "it was running, or waiting for its GPUs")
            )
        elif "reason" in event:
            self.arrived(not_tested(event["node"], event["code"], event["reason"]))
        else:
            out, granted = event["out"].encode(), tuple(event["granted"])
            answer = Answer(event["code"], out, event["err"], event["installed"], granted)
            self.arrived(digest_of(event["node"], answer))
