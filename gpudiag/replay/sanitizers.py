"""A second opinion from Oclgrind or compute-sanitizer, which see every access and know its line."""

import os
import re
from collections.abc import Iterator

from gpudiag.host import toolchain
from gpudiag.launch.record import Launch
from gpudiag.model.result import Blame, Finding
from gpudiag.probe.outcome import Outcome, blocked, failed, not_applicable, passed
from gpudiag.replay import export, scripts
from gpudiag.replay.protocol import KernelInfo
from gpudiag.replay.scripts import Script
from gpudiag.replay.session import ReplaySession
from gpudiag.report import excerpt

SECONDS, MOST_FINDINGS = 300.0, 5
_ACTIONS = {
    "out-of-bounds": "Check the index on that line against the size of the array.",
    "race": "Put a barrier between these accesses, which all threads reach, or use an atomic.",
}
# What starts a report, in either tool's words.
_STARTS = re.compile(
    r"^(?:=+ (?:Error: |Warning: )?)?(?:"
    r"(?P<bounds>Invalid (?:__\w+__ )?(?:read|write|atomic) of size \d+(?: bytes| at \w+ memory)?)"
    r"|(?P<race>(?:Read|Write)-write data race at \w+ memory|Work-group divergence|Race reported))",
    re.MULTILINE,
)
_LINES = re.compile(r"At line (\d+).* of (\S+):| in (\S+\.\w+):(\d+)")


def findings(output: str, tool: str) -> Iterator[Finding]:
    starts, said = list(_STARTS.finditer(output)), set()
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        body = output[start.start() : following.start() if following else None]
        body = body.partition("Saved host backtrace")[0]
        if start["race"] and "bytes left out]" in body:
            continue  # a piece of a report cannot be told from the harmless kind below
        if "cmpxchg" in body and "= load " in body:
            continue  # the read that starts a compare-and-swap loop may be stale, by design
        lines = [f"{os.path.basename(m[2] or m[3])}:{m[1] or m[4]}" for m in _LINES.finditer(body)]
        lines, code = list(dict.fromkeys(lines))[:2], "out-of-bounds" if start["bounds"] else "race"
        what = (start["bounds"] or start["race"]).replace(
            "Race reported", "A race in shared memory"
        )
        where = f" at {' and '.join(lines)}" if lines else ""
        message = f"{what}{where}, says {tool}."
        if (key := (what, *sorted(lines))) not in said:
            said.add(key)
            yield Finding(
                code, Blame.CODE, message, _ACTIONS[code], what, source=lines[0] if lines else None
            )


async def look(session: ReplaySession, launch: Launch, info: KernelInfo) -> Outcome:
    passes: list[tuple[str, ...]]
    if launch.is_cuda:
        tool, program = "compute-sanitizer", toolchain.find("compute-sanitizer", os.environ)
        passes = [
            ("--tool", name, "--print-limit", "8", "--show-backtrace", "no")
            for name in ("memcheck", "racecheck")
        ]
        scope = "races were looked for in shared memory only"
    else:
        tool, program, limits = "Oclgrind", toolchain.find("oclgrind", os.environ), info.limits
        sizes = "--max-wgsize", str(limits.threads), "--local-mem-size", str(limits.shared)
        memory = "--global-mem-size", str(max(1 << 27, min(info.memory, (1 << 32) - 1)))
        passes, scope = (
            [("--data-races", "--max-errors", "40", *sizes, *memory)],
            "shared and private arrays included",
        )
    if not program:
        return not_applicable(f"{tool} is not installed")
    path = session.bench.folder / "script.py"
    try:
        path.parent.mkdir(exist_ok=True)
        path.write_text(export.script(launch, info, None, session.timeout), encoding="utf-8")
    except OSError as error:
        return blocked(f"the script for {tool} could not be written: {error.strerror}")
    for options in passes:
        ran = await scripts.run(session, Script(str(path), (), (program, *options), SECONDS))
        if found := list(findings(ran.output, tool))[:MOST_FINDINGS]:
            return failed(*found)
        if export.RAN_WELL not in ran.output or re.search("FATAL ERROR|=+ Error: ", ran.output):
            last = next((line for line in ran.output.splitlines() if "rror" in line), ran.ending)
            return blocked(f"{tool} could not run the kernel: {excerpt.head(last, 200)}")
    return passed(f"{tool} found no bad access and no race; {scope}")
