"""`fleet --collective`: run collectives between nodes, two at a time, and name the one at fault."""

import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gpudiag.engine.interruption import Interruption
from gpudiag.fleet.checked import ANY_DEVICE
from gpudiag.fleet.digest import Digest, fleet_result
from gpudiag.fleet.merge import Merger
from gpudiag.fleet.run import FleetRun, ProgressCallback
from gpudiag.fleet.scheduler import NOT_TESTED, Engine, NodeJob, SchedulerError
from gpudiag.model.device import Backend
from gpudiag.model.report import Verdict
from gpudiag.model.result import Blame, Finding, Result, Status
from gpudiag.model.wording import counted, first_of
from gpudiag.probe.locating import Located, Pair, locate
from gpudiag.report.populations import FEWEST

CHECK, ON_A_NODE = "fleet.collective", "link.collective"
PARTNERS = 2  # for each node, while nothing fails
PORTS = range(20000, 30000)  # below those that Linux hands out itself
SLOW = 0.6  # of the median; a path through one more switch costs less
_A_NODE = "Look at its network: `gpudiag check health link` there, and its ports on the switch."
_A_LINK = "Look at the switches and cables between them."
_THE_SETUP = (
    "If every pair fails, look at NCCL's variables, such as NCCL_SOCKET_IFNAME, and at firewalls."
)
_AGAIN = "Check it with --rerun."
_AGAIN_FOR_LONGER = "Check it with --rerun, and a longer --deadline or a shorter --hang-timeout."
_MORE_NODES = "Run it again with more sound nodes."
_LOOK_AT_IT = "Look at the node, and check it with --rerun."
_LOST = ("unavailable", "unknown-node", "no-answer", "no-gpudiag")  # findings of fleet.node
_EXACT = "collectives with other nodes gave exact results"


def members(merger: Merger, only: Sequence[str] | None) -> list[Digest]:
    """Return the sound nodes that have CUDA. Suspects that are checked again get sound partners."""
    able = [
        digest
        for digest in merger.newest_of_each
        if digest.node.verdict in (Verdict.PASS, Verdict.WARN)
        if any(each.backend is Backend.CUDA for each in digest.devices)
    ]
    asked = [each for each in able if only is None or each.node.id in only]
    others = [each for each in able if only is not None and each.node.id not in only]
    return asked + others[: len(asked) + PARTNERS] if asked else []


class PairRounds:
    def __init__(
        self,
        engine: Engine,
        job: NodeJob,
        progress: ProgressCallback,
        announce: Callable[[str], None],
        interruption: Interruption,
    ) -> None:
        self._engine, self._job = engine, job
        self._progress, self._announce, self._interruption = progress, announce, interruption
        self._rounds = 0  # that were started
        self._said: dict[frozenset[str], str] = {}  # of each pair that failed
        self._untried: dict[str, tuple[str, str]] = {}  # by node: why, and the next step
        self._lost: dict[str, str] = {}  # by node: how it stopped answering
        self._rates: dict[str, tuple[float, str]] = {}  # each node's best, and its conditions

    async def _play(self, pairs: Sequence[Pair]) -> list[bool | None]:
        options, arrived = dict[str, list[str]](), Merger()
        for pair in filter(self._lost.keys().isdisjoint, pairs):
            place = f"{self._engine.addresses.get(pair[0], pair[0])}:{random.choice(PORTS)}"
            options |= {
                n: [f"--partner={r}={place}"]
                for n, r in zip(pair, ("listen", "connect"), strict=True)
            }
        job = replace(self._job, by_node=options)
        if options and job.seconds_left and not self._interruption.signal:
            self._rounds += 1
            self._announce(
                f"Collectives, round {self._rounds}: {counted(len(options) // 2, 'pair')}"
            )
            try:
                await FleetRun(self._engine, arrived, self._progress).run(
                    job, [*options], self._interruption
                )
            except SchedulerError as error:
                self._untried |= dict.fromkeys(options, (str(error).removesuffix("."), _AGAIN))
        for result in (result for each in arrived.newest_of_each for result in each.results):
            if result.check == "fleet.node" and result.findings[0].code in _LOST:
                self._lost[result.node] = result.summary.removeprefix(NOT_TESTED)
        return [self._verdict(pair, arrived) for pair in pairs]

    def _why_untried(self, results: Sequence[Result]) -> tuple[str, str]:
        """Return why a pair gave no answer, and the next step."""
        if self._interruption.signal:
            return f"{self._interruption.signal.name} stopped the run", _AGAIN
        # A node's own deadline comes a little before the fleet's.
        if not self._job.seconds_left or any("deadline" in each.summary for each in results):
            return "the deadline stopped the run", _AGAIN_FOR_LONGER
        if results:
            return f"on {results[0].node}, {results[0].summary}", _AGAIN
        return "it or its partner has no NCCL, or no CUDA GPU", _MORE_NODES

    def _verdict(self, pair: Pair, arrived: Merger) -> bool | None:
        if lost := next((name for name in pair if name in self._lost), None):
            for name in pair:  # the other one's hang or error says nothing against it
                self._untried.setdefault(name, (f"its partner {lost} was lost", _AGAIN))
            return None
        digests = list(filter(None, map(arrived.newest, pair)))
        results = [result for each in digests for result in each.results]
        for failed in (r for r in results if r.status is Status.FAIL and r.check == ON_A_NODE):
            self._said[frozenset(pair)] = f"On {failed.node}: {failed.findings[0].message}"
            return False
        if len(digests) < 2 or not all((each.node.totals or {}).get("pass") for each in digests):
            for name in pair:
                self._untried.setdefault(name, self._why_untried(results))
            return None
        for each in digests:
            for key, rate in (item for device in each.devices for item in device.measured.items()):
                if key.startswith(f"{ON_A_NODE}/all_reduce"):
                    own = rate, f"{each.devices[0].name}{key.partition('@')[2]}"
                    self._rates[each.node.id] = max(own, self._rates.get(each.node.id, own))
        return True

    def _failures(self, name: str, found: Located) -> Iterator[tuple[Status, Finding]]:
        said = {other: text for p, text in self._said.items() if name in p for other in p - {name}}
        if name in found.members:
            message = (
                f"Collectives fail between it and {first_of(list(said), 4)}, which work with other "
                f"nodes. {next(iter(said.values()))}"
            )
            yield Status.FAIL, Finding("collective-node", Blame.HARDWARE, message, _A_NODE)
            return
        for other in (other for pair in found.links if name in pair for other in {*pair} - {name}):
            message = (
                f"Collectives fail between it and {other}, though each works with other nodes. "
                f"{said[other]}"
            )
            yield Status.WARN, Finding("collective-link", Blame.UNKNOWN, message, _A_LINK)
        if others := [o for pair in found.unexplained if name in pair for o in {*pair} - {name}]:
            yield self._unexplained(name, others, said[others[0]], found)

    def _unexplained(
        self, name: str, others: Sequence[str], said: str, found: Located
    ) -> tuple[Status, Finding]:
        status = Status.WARN if name in found.working else Status.FAIL
        why, action = "other pairs did not tell why", _THE_SETUP
        # A search that was cut short must not have a bad node's sound partner drained.
        if name in self._untried and status is Status.FAIL:
            status, (reason, action) = Status.SKIP, self._untried[name]
            why = f"the search for the node at fault did not finish: {reason}"
            if name in self._lost:
                why, action = "it was then lost", _LOOK_AT_IT
        message = f"Collectives failed between it and {first_of(others, 4)}, and {why}. {said}"
        return status, Finding("collective-failed", Blame.UNKNOWN, message, action)

    def _findings(self, name: str, found: Located) -> list[tuple[Status, Finding]]:
        findings = list(self._failures(name, found))
        if name in self._lost:
            message = (
                f"It passed its own checks, and was lost in the collectives: {self._lost[name]}."
            )
            lost = Finding("node-lost", Blame.UNKNOWN, message, _LOOK_AT_IT)
            return [(Status.SKIP, lost), *findings]
        if not findings and name not in found.working:
            why, action = self._untried.get(name, ("there is no other sound node", _MORE_NODES))
            message = f"No collective with another node finished: {why}."
            return [(Status.SKIP, Finding("no-partner", Blame.UNKNOWN, message, action))]
        rate, conditions = self._rates.get(name, (0, ""))
        alike = [each for each, theirs in self._rates.values() if theirs == conditions]
        if len(alike) >= FEWEST and rate < SLOW * (usual := statistics.median(alike)):
            message = (
                f"All-reduce reaches at most {rate:g} GB/s with it, and {usual:g} with others."
            )
            findings.append(
                (Status.WARN, Finding("slow-collective", Blame.UNKNOWN, message, _A_NODE))
            )
        return findings

    async def run(self, members: Sequence[Digest]) -> None:
        """Add a result to each member."""
        rounds = PARTNERS + len(members) % 2  # of an odd number, one node sits out each round
        found = await locate([each.node.id for each in members], self._play, rounds)
        for digest in members:
            name, findings = digest.node.id, self._findings(digest.node.id, found)
            was_judged = any(CHECK in keys for keys in digest.checked.values())
            if was_judged and [finding.code for _, finding in findings] == ["no-partner"]:
                continue  # --rerun took it only as a partner, so its earlier result stands
            for status, finding in findings:
                digest.add(fleet_result(CHECK, status, name, None, finding))
            if not findings:
                rate = self._rates.get(name, (None,))[0]
                metrics = {"all_reduce_gbps": rate, "rounds": self._rounds}
                digest.add(
                    Result(
                        node=name,
                        device=None,
                        check=CHECK,
                        status=Status.PASS,
                        summary=_EXACT,
                        metrics=metrics,
                    )
                )
            if all(status is not Status.SKIP for status, _ in findings):
                digest.note_checked(CHECK)
                digest.note_checked(ANY_DEVICE)  # which clears an earlier "not tested"
