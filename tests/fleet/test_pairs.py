"""The rounds of `fleet --collective`, on a simulated scheduler."""

import asyncio
import json
import random
import signal
import time
from collections import Counter
from types import SimpleNamespace

from gpudiag.fleet.digest import digests
from gpudiag.fleet.pairs import PairRounds
from gpudiag.fleet.scheduler import Engine, NodeJob
from tests.support import fleet

FINDING = {"code": "collective-error", "blame": "unknown", "message": "Failed.", "action": "Look."}
FAILED = {"check": "link.collective", "status": "fail", "skip_reason": None, "findings": [FINDING]}


def digest(name, *, fails=False):
    report = fleet.node(name, random.Random(name), gpus=1, noise=0)
    if fails:
        report["results"][-1] |= FAILED
    return digests(json.dumps(report).encode())[0][0]


def play(count, *, bad=None, ctrl_c=False):
    """Return each node's verdict, and how many rounds it took part in."""
    interruption, runs = SimpleNamespace(signal=None), Counter()

    class Simulated(Engine):
        async def run(self, job, only):
            places = {name: job.by_node[name][0].rpartition("=")[2] for name in only}
            self.planned(only)
            runs.update(only)
            for name in only:
                self.arrived(digest(name, fails=places[name] == places.get(bad)))
            if ctrl_c:
                interruption.signal = signal.SIGINT

    members = [digest(f"n{number}") for number in range(count)]
    job = NodeJob((), (), time.monotonic() + 60)
    asyncio.run(PairRounds(Simulated(), job, lambda *_: None, print, interruption).run(members))
    return [each.node.verdict for each in members], runs


def test_each_of_an_odd_number_of_nodes_gets_two_partners():
    verdicts, runs = play(5)
    assert (verdicts, min(runs.values())) == (["pass"] * 5, 2)


def test_a_search_that_is_cut_short_fails_neither_node_of_the_pair():
    assert play(4, bad="n2")[0] == ["pass", "pass", "fail", "pass"]
    assert play(4, bad="n2", ctrl_c=True)[0] == ["pass", "pass", "incomplete", "incomplete"]
