"""What is kept of one node's report: what did not pass, the totals, and each GPU's rates.

A fleet's reports run to gigabytes, so they are read as plain JSON values, one at a time, and only
what is kept becomes records.
"""

import functools
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from gpudiag.fleet.checked import ANY_DEVICE, keys_of_a_run, shared
from gpudiag.model.codec import decode, encode
from gpudiag.model.device import Device
from gpudiag.model.report import SCHEMA_VERSION, Node, Verdict, decide, parse_time, worst
from gpudiag.model.result import Blame, Finding, Result, SkipReason, Status, fingerprint
from gpudiag.model.wording import size
from gpudiag.report import excerpt, read, summary
from gpudiag.report.populations import is_rate

WIDTH, GENERATION = "link.host/pcie_width", "link.host/pcie_generation"
_OF_THE_LINK = ("pcie_width", "pcie_generation")
_WORKED_OUT = ("fleet.outlier", "fleet.drift")  # afresh, by each merge
_OUTPUT, _LEFT_OUT = 1000, "[earlier output is left out]\n"


@dataclass
class Digest:
    node: Node
    started: datetime
    devices: list[Device] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    # When each check last ran, as keys of checked.py.
    checked: dict[datetime, frozenset[str]] = field(default_factory=dict)

    def add(self, result: Result) -> None:
        self.results.append(result)
        self.node = replace(
            self.node, verdict=worst(self.node.verdict, decide([result], (), strict=False))
        )

    def note_checked(self, key: str) -> None:
        self.checked[self.started] = shared(self.checked.get(self.started, frozenset()) | {key})


def fleet_result(
    check: str, status: Status, node: str, device: str | None, finding: Finding
) -> Result:
    """A skip is a blocked one. The finding's own fingerprint tells it from others of its code."""
    mark = fingerprint(check, finding.code, finding.fingerprint)
    return Result(
        node=node,
        device=device,
        check=check,
        status=status,
        skip_reason=SkipReason.BLOCKED if status is Status.SKIP else None,
        summary=finding.message.removesuffix("."),
        findings=(replace(finding, fingerprint=mark),),
    )


def untested(name: str, code: str, reason: str, action: str, when: datetime) -> Digest:
    finding = Finding(code, Blame.UNKNOWN, f"Not tested: {reason.removesuffix('.')}.", action)
    node = Node(name, {}, Verdict.INCOMPLETE, when.isoformat(timespec="seconds"), {})
    return Digest(node, when, [], [fleet_result("fleet.node", Status.SKIP, name, None, finding)])


def _refuse(constant: str) -> None:
    raise ValueError(constant)


def digests(data: bytes, name: str | None = None) -> tuple[list[Digest], list[str]]:
    """A report's nodes, under `name` if it is given; and the gaps of one that is merged already.

    Raises Unreadable.
    """
    try:
        return _of_document(json.loads(data, parse_constant=_refuse), name)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        document = encode(read.read(data))  # which finds it in other text, or says what is wrong
    try:
        return _of_document(document, name)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise read.Unreadable(f"is not a valid gpudiag report: {error}") from error


def _of_document(document: Any, name: str | None) -> tuple[list[Digest], list[str]]:
    if type(version := document["schema_version"]) is not int or version != SCHEMA_VERSION:
        raise ValueError("its schema_version is another")
    merged, gaps = document.get("totals") is not None, decode(list[str], document.get("gaps", []))
    parts: dict[str, tuple[Any, list[Any], list[Any]]] = {
        node["id"]: (node, [], []) for node in document["nodes"]
    }
    if not parts or not all(parts):
        raise ValueError("it names no node")
    for number, key in ((1, "devices"), (2, "results")):
        if type(entries := document[key]) is not list:
            raise TypeError(key)
        for entry in entries:
            if entry["node"] not in parts:
                raise ValueError(f"one of its {key} is of a node that it does not list")
            parts[entry["node"]][number].append(entry)
    found = [_of_node(document, *part, name, merged=merged) for part in parts.values()]
    for digest in () if merged else found:
        for gap in gaps or (["It says that it is incomplete."] if _unexplained(digest) else []):
            finding = Finding("incomplete", Blame.UNKNOWN, gap, "Check that node again.", gap)
            digest.add(fleet_result("fleet.node", Status.SKIP, digest.node.id, None, finding))
    return found, gaps if merged else []


def _unexplained(digest: Digest) -> bool:
    return digest.node.verdict is Verdict.INCOMPLETE and not any(
        r.unfinished for r in digest.results
    )


def _of_node(
    document: Any,
    node: Any,
    devices: list[Any],
    results: list[Any],
    name: str | None,
    *,
    merged: bool,
) -> Digest:
    name = name or decode(str, node["id"])
    counts: Counter[str] = Counter()
    kept, measured = [], dict[str, dict[str, float]]()
    for entry in results:
        if (status := entry["status"]) == "pass":
            counts["pass"] += 1
        elif status == "skip" and entry.get("skip_reason") == "not-applicable":
            counts["skip"] += 1
            continue
        elif entry["check"] not in _WORKED_OUT:
            json.dumps(entry, allow_nan=False)
            kept.append(result := _trimmed(decode(Result, entry), name))
            counts[summary.word(result)] += 1
        metrics = entry.get("metrics") if status in ("pass", "warn") else None
        if metrics and _of_interest(tuple(metrics)) and not entry.get("peer"):
            for key, value in _measurements(entry["check"], metrics):
                measured.setdefault(entry["device"], {})[key] = value
    source = node if merged else document
    started = parse_time(source["started_at"])
    totals = decode(dict[str, int], node["totals"]) if merged else dict(counts)
    tested = any(totals.get(word) for word in ("pass", "warn", "fail"))
    said = Verdict(source["verdict"])
    if merged and said is Verdict.WARN:  # perhaps only for what is about to be worked out afresh
        said = Verdict.PASS
    verdict = worst(said, decide(kept, () if tested else ["nothing"], strict=False))
    about = Node(name, _environment(node["environment"]), verdict, started.isoformat(), totals)
    if merged:
        runs, sets = node.get("checked") or {}, document.get("check_sets")
        checked = {parse_time(t): shared(frozenset(sets[index])) for t, index in runs.items()}
        if not runs and tested:  # from a release that did not note which checks had run
            checked = {started: frozenset([ANY_DEVICE])}
    else:
        checked = {started: keys_of_a_run(node, devices, results)}
    return Digest(about, started, _devices(devices, measured, kept, name), kept, checked)


def _trimmed(result: Result, name: str) -> Result:
    reason = SkipReason.BLOCKED if result.status is Status.SKIP else None
    output = result.output
    if len(output) > _OUTPUT:
        output = _LEFT_OUT + excerpt.tail(output, _OUTPUT - len(_LEFT_OUT))
    return replace(result, node=name, skip_reason=reason, series={}, output=output)


@functools.lru_cache(1024)
def _of_interest(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name in _OF_THE_LINK or is_rate(name)]


def _measurements(check: str, metrics: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for name in _of_interest(tuple(metrics)):
        if type(value := metrics[name]) in (int, float) and 0 < value < 1e100:
            yield f"{check}/{name}" + _conditions(metrics) * (name not in _OF_THE_LINK), value


def _conditions(metrics: Mapping[str, Any]) -> str:
    """A rate is compared only with those of as much memory, as many passes, and as wide a link."""
    if type(tested := metrics.get("tested_bytes")) is int and tested > 0:
        return f"@{metrics.get('passes')} passes over about {size(2 ** round(math.log2(tested)))}"
    if metrics.get("pcie_width"):
        return f"@PCIe {metrics.get('pcie_generation')} x{metrics['pcie_width']}"
    return ""


def _devices(
    entries: list[Any], measured: Mapping[str, dict[str, float]], kept: list[Result], name: str
) -> list[Device]:
    """One entry for each GPU, and any other that is spoken of."""
    wanted = {*measured, *(result.device for result in kept), *(result.peer for result in kept)}
    seen, found = set(), []
    has_gpu = any(entry["kind"] == "gpu" for entry in entries)
    for entry in entries:
        physical = entry.get("physical_id") or entry["id"]
        if entry["id"] in wanted or (
            physical not in seen and (entry["kind"] == "gpu" or not has_gpu)
        ):
            seen.add(physical)
            rates = entry.get("measured") or measured.get(entry["id"], {})
            if entry.get("busy"):  # the other job has a share of them
                rates = {key: value for key, value in rates.items() if key == WIDTH}
            device = decode(
                Device, {**entry, "node": name, "physical_id": physical, "measured": rates}
            )
            if not all(map(math.isfinite, device.measured.values())):
                raise ValueError("a measurement is not finite")
            found.append(device)
    return found


def _environment(facts: Mapping[str, Any]) -> dict[str, str]:
    nvml = facts.get("apis")
    for key in ("nvml", "version"):
        nvml = nvml.get(key) if isinstance(nvml, dict) else None
    few = {"kernel": facts.get("kernel"), "nvidia_module": facts.get("nvidia_module") or nvml}
    return {name: fact for name, fact in few.items() if isinstance(fact, str)}
