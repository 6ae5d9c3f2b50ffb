"""The report as JSON; report.schema.json describes it."""

import json

from gpudiag.model.codec import encode
from gpudiag.model.report import Report
from gpudiag.report.formats import Look


def render(report: Report, _look: Look) -> str:
    if report.totals is None:
        return json.dumps(encode(report), indent=2) + "\n"
    # A line for each node, device and result is a third of the size, and suits grep.
    fields = []
    for key, value in encode(report).items():
        if key in ("nodes", "devices", "results"):
            text = "[" + ",".join(f"\n  {json.dumps(each)}" for each in value) + "\n]"
        else:
            text = json.dumps(value)
        fields.append(f"{json.dumps(key)}: {text}")
    return "{\n" + ",\n".join(fields) + "\n}\n"
