"""What the server's log says of a step, once that is committed."""

import logging

from fairgpu.service.engine.batch import Batch
from fairgpu.store.records import JobRecord

log = logging.getLogger(__name__)


def announce(batch: Batch) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    for run in (*batch.runs.values(), *batch.new_runs.values()):
        job = batch.jobs[run.job]
        if run.id in batch.new_runs:
            _say(
                job,
                "run-started",
                f"run {run.number} starts on {', '.join(dict.fromkeys(run.nodes))}",
                run=run.number,
                gpus=job.shape.width,
                claim=run.claim,
            )
        if run.ended_at is not None:
            _say(
                job,
                "run-ended",
                f"run {run.number} has ended: {run.reason or run.outcome}",
                run=run.number,
                outcome=run.outcome,
                exit_code=run.exit_code,
                preempted_by=run.preempted_by,
            )
    for job in batch.jobs.values():
        if job.state.ended:
            words = f"{job.state}: {job.reason}" if job.reason else job.state
            _say(job, "job-ended", words, state=job.state)


def _say(job: JobRecord, event: str, words: str, **more: object) -> None:
    fields = {"job": job.id, "pool": job.pool, "account": job.account, "user": job.owner}
    log.info("job %d: %s", job.id, words, extra={"event": event, **fields, **more})
