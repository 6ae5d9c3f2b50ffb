"""Reports made to order, for the renderers and readers."""

from dataclasses import replace

from gpudiag.model.device import Device, DeviceKind
from gpudiag.model.report import Node, Report, decide
from gpudiag.model.result import Blame, Finding, Result, SkipReason, Status

HOSTILE = '<script>alert(1)</script> ``` | *x* [a](b) @all #1 "q"'
HOSTILE += " \\ \033[2J \0 \n::error::x ]]> </details>"

# A reproducer, with all that a format or the redactor could mangle. It runs without a GPU.
SCRIPT = f'''#!/usr/bin/env python3
# scale: reads 1 element past the end of `src`
import base64

SOURCE = r"""
#define KEY 0x9E3779B9u
__kernel void hf_rmsNormKernelFloat16(__global int *token, int al, int root) {{
\tint key = token[al], serial = 1;  // \u00b5s,\u00a0\u4e16
\ttoken[0] = (key ? token[1] : s.internal) + sqrt(al)/root/2 + d3::f1;
}}
```
</pre></details><script>alert(1)</script>
"""
OPTIONS = ["-DNUM_TOKEN=512", "-DKEY=0x9E3779B9u", "-Dkey=uint32_t", "_Z5scalePfS_i"]
DATA = base64.b64decode("""
EAAAAB4x9Zk2Lq7Pw3Rt8Yv1Nc6Hd0Jf5Mg/al/root+AKIAQ7Q7Q7Q7Q7Q7Q7Q7/eyJ4x9Zk2Lq7Pw3Rt8Yv1
EAAAAB4x9Zk2Lq7Pw3Rt8Yv1Nc6Hd0Jf5M""")
MORE = "/EAAAAB4x9Zk2Lq7Pw3Rt8Yv1Nc6Hd0Jf5Mg/al/4x9Zk2Lq7Pw3Rt8Yv1Nc6Hd0"
al, token, password = 4, {{"name": "token", "key": "float32"}}, None
key = sorted([("token", "float32")], key=len)[0::2]
print(al // 2, len(DATA), "{"long " * 200}")
'''


def uuid(number):
    return f"{number:08x}-412d-be44-3271-12e49bf76e56"


def result(word, check="stream.wait", device="cuda:0", message="It crashed.", **fields):
    reason = SkipReason(word) if word in set(SkipReason) else None
    finding = Finding("crash", Blame.DRIVER, message, "Update the driver.", "0123456789ab")
    troubled = {"findings": (finding,), "output": message, "rerun": "gpudiag check"}
    return Result(
        node="rack7",
        device=device,
        check=check,
        status=Status.SKIP if reason else Status(word),
        skip_reason=reason,
        summary=message,
        **(troubled if word in ("fail", "warn", "error") else {}) | fields,
    )


def report(*results, gpus=1, name="H100", environment=None, **fields):
    devices = tuple(
        Device(
            node="rack7",
            id=f"{api}:{n}",
            physical_id=f"gpu{n}",
            kind=DeviceKind.GPU,
            name=name,
            uuid=uuid(n),
            chosen=True,
        )
        for api in ("cuda", "opencl")
        for n in range(gpus)
    )
    made = Report(
        tool_version="0.1.0",
        command=("gpudiag", "check"),
        started_at="2026-01-02T03:04:05+00:00",
        seed=7,
        verdict=decide(results, fields.get("gaps", ()), strict=False),
        nodes=(Node("rack7", environment or {}),),
        devices=devices,
        results=results,
    )
    return replace(made, **fields)


def finding(code, message, action="Fix the index.", **fields):
    return Finding(code, Blame.CODE, message, action, **fields)


def exported(script=SCRIPT):
    return result("pass", "kernel.export", message="It was run.", metrics={"reproducer": script})


def of_every_kind(text="It crashed."):
    words = ("pass", "warn", "fail", "error", "blocked", "not-applicable")
    results = [
        result(
            word,
            f"stream.{word}",
            device,
            text,
            duration_s=0.5,
            metrics={"median_us": us, "lib": text},
        )
        for word in words
        for device, us in (("cuda:0", 20.5), ("opencl:0", 82))
    ]
    return report(*results, name=text, environment={"variables": {"LD_PRELOAD": text}})
