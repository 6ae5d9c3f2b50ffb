"""PCIe and NVLink errors. Only new ones count, because link training leaves some behind."""

from gpudiag.backends import sensors
from gpudiag.checks.health.counters import before_and_after, growth, read_sensor
from gpudiag.model.result import Blame, Finding
from gpudiag.model.wording import counted
from gpudiag.probe.bench import Bench
from gpudiag.probe.outcome import Outcome, not_applicable, passed, warned

_PCIE = "Reseat the card, and take out any riser."
_NVLINK = "`nvidia-smi nvlink -e` names the link. Reseat its bridge or module."
# counter: (what it counts, how many a healthy link may add during a run, what to do)
COUNTERS = {
    "pcie_replays": (("PCIe replay", "PCIe replays"), 80, _PCIE),
    "nvlink_crc": (("NVLink CRC error", "NVLink CRC errors"), 100, _NVLINK),
    "nvlink_replays": (("NVLink replay", "NVLink replays"), 100, _NVLINK),
    "nvlink_recoveries": (("NVLink recovery", "NVLink recoveries"), 0, _NVLINK),
}


def probe(bench: Bench) -> dict[str, int]:
    return read_sensor(bench, sensors.link_errors, bool)


def judge(before: dict[str, int], after: dict[str, int]) -> Outcome:
    if not after:
        return not_applicable("the GPU has no PCIe or NVLink error counters")
    findings, news = [], []
    for name, count in after.items():
        nouns, most, action = COUNTERS[name]
        new = growth(before.get(name), count)
        news += [counted(new, *nouns)] if new else []
        if new > most:
            message = f"The GPU counted {news[-1]} during this run. The link is up but faulty."
            findings.append(Finding("link-errors", Blame.HARDWARE, message, action, name))
    if findings:
        return warned(*findings, **after)
    return passed(f"only {', '.join(news)} during the run" if news else "no new error", **after)


CHECK = before_and_after(
    "health.links",
    "PCIe replays, and NVLink's CRC errors, replays and recoveries, stay few during the run.",
    probe,
    judge,
)
