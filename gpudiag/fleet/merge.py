"""One report from many nodes' digests."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from gpudiag import __version__
from gpudiag.fleet.digest import Digest
from gpudiag.fleet.drift import drift
from gpudiag.fleet.outliers import outliers
from gpudiag.model.device import DeviceKind
from gpudiag.model.report import WORST_FIRST, Report, Verdict, decide, worst
from gpudiag.report import summary
from gpudiag.report.populations import populations

_CLOCKS_DIFFER = timedelta(days=1)  # a report from further on would outlast every later one


class Merger:
    def __init__(self) -> None:
        self.started = datetime.now(timezone.utc)
        self.digests: dict[str, Digest] = {}
        self.gaps: list[str] = []

    def add(self, digests: Iterable[Digest]) -> None:
        """Of two from one node the newer counts; of two from one second, the worse."""
        for digest in digests:
            known = self.digests.get(digest.node.id)
            if digest.started > self.started + _CLOCKS_DIFFER:
                self.gaps.append(f"A report of {digest.node.id} is dated {digest.node.started_at}.")
            older, newer = sorted((known or digest, digest), key=_precedence)
            if older is not newer and not newer.node.totals:  # it was not tested again
                newer.inherit(older)
            self.digests[digest.node.id] = newer

    def report(self, command: Sequence[str], seed: int = 0) -> Report:
        digests = [self.digests[name] for name in sorted(self.digests)]
        devices = tuple(device for digest in digests for device in digest.devices)
        across = [*outliers(populations(devices)), *drift(digests)]
        warned = {result.node for result in across}
        nodes = tuple(
            replace(d.node, verdict=worst(d.node.verdict, Verdict.WARN))
            if d.node.id in warned
            else d.node
            for d in digests
        )
        totals = Counter(dict.fromkeys(summary.WORDS, 0))
        for node in nodes:
            totals.update(node.totals or {})
        gpus = {(d.node, d.physical_id) for d in devices if d.kind is DeviceKind.GPU}
        gaps = tuple(dict.fromkeys(self.gaps))
        return Report(
            tool_version=__version__,
            command=tuple(command),
            started_at=self.started.isoformat(timespec="seconds"),
            duration_s=round((datetime.now(timezone.utc) - self.started).total_seconds(), 3),
            seed=seed,
            verdict=worst(decide((), gaps, strict=False), *(node.verdict for node in nodes)),
            gaps=gaps,
            totals={"nodes": len(nodes), "gpus": len(gpus), **totals},
            nodes=nodes,
            devices=devices,
            results=(*(result for digest in digests for result in digest.results), *across),
        )


def _precedence(digest: Digest) -> tuple[datetime, int]:
    return digest.started, -WORST_FIRST.index(digest.node.verdict or Verdict.INCOMPLETE)
