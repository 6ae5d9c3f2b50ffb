"""Run a check's steps in order, each in fresh workers."""

import asyncio
from dataclasses import replace

from gpudiag.engine.evaluate import abnormal_outcome, crashed_as_foreseen
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Step
from gpudiag.workers.pool import WorkerPool
from gpudiag.workers.supervisor import Attempt


async def run_steps(pool: WorkerPool, check: Check, bench: Bench) -> list[list[Attempt]]:
    """Return each step's attempts, up to the first step that leaves nothing to judge."""
    record = []
    for step in check.steps:
        copies = (_run_step(pool, step, replace(bench, copy=n)) for n in range(step.copies))
        record.append(await asyncio.gather(*copies))
        if any(abnormal_outcome(step, attempt) for attempt in record[-1]):
            break
    return record


async def _run_step(pool: WorkerPool, step: Step, bench: Bench) -> Attempt:
    while True:
        attempt = await pool.run_once(step, bench)
        foreseen = crashed_as_foreseen(step, attempt) and not abnormal_outcome(step, attempt)
        if not (step.resumes and foreseen):
            return attempt
        bench = replace(bench, died=attempt.ending)
