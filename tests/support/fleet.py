"""A simulated fleet: the report of one real H100, copied to many GPUs with noise on its rates."""

import json
import random
from pathlib import Path

from gpudiag.report.populations import is_rate

REAL = json.loads((Path(__file__).parents[1] / "recordings/h100-report.json").read_text())


def node(name, rng, *, gpus=8, noise=0.02, slow=(), started_at="2024-01-01T00:00:00+00:00"):
    """`slow` has the numbers of the GPUs whose rates are all a tenth lower."""

    def of_gpu(entry, key, number):
        return {**entry, "node": name, key: f"{entry[key].partition(':')[0]}:{number}"}

    def result(entry, number):
        metrics = {
            metric: round(value * rng.gauss(1, noise) * (0.9 if number in slow else 1), 2)
            if is_rate(metric)
            else value
            for metric, value in entry["metrics"].items()
        }
        return {**of_gpu(entry, "device", number), "metrics": metrics}

    numbers = range(gpus)
    devices = [
        {**of_gpu(d, "id", n), "physical_id": f"gpu{n}", "pci": f"0000:{n:02x}:06.0"}
        | {"uuid": f"anon-{n:016x}"}
        for n in numbers
        for d in REAL["devices"]
        if d["kind"] == "gpu"
    ]
    results = [{**entry, "node": name} for entry in REAL["results"] if not entry["device"]]
    results += [result(entry, n) for n in numbers for entry in REAL["results"] if entry["device"]]
    nodes = [{"id": name, "environment": dict(REAL["nodes"][0]["environment"])}]
    mine = {"redacted": False, "started_at": started_at}
    return {**REAL, **mine, "nodes": nodes, "devices": devices, "results": results}


def write(folder, count, stragglers, seed=1):
    """Write a report for each node. Return the planted stragglers, as (node, device)."""
    rng, names = random.Random(seed), [f"gpu{number:05}" for number in range(count)]
    planted = {name: rng.randrange(8) for name in rng.sample(names, stragglers)}
    for name in names:
        report = node(name, rng, slow=[planted.get(name)])
        Path(folder, f"{name}.json").write_text(json.dumps(report, indent=2))
    return {(name, f"cuda:{number}") for name, number in planted.items()}


def outcomes(report):
    """Map each node to its verdict, followed by the codes of its fleet.* findings."""
    said = {node["id"]: [node["verdict"]] for node in report["nodes"]}
    for result in report["results"]:
        if result["check"].startswith("fleet."):
            said[result["node"]] += [finding["code"] for finding in result["findings"][:1]]
    return {name: " ".join(words) for name, words in said.items()}
