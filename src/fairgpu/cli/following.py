"""Following a job's log, with a warning to whoever watches that its timeout is near."""

import threading
from contextlib import suppress

from fairgpu.cli.output import say, write_bytes
from fairgpu.client.client import Client
from fairgpu.model.errors import FairgpuError
from fairgpu.model.views import Job

_LONGEST_PAUSE = 60.0
_LOOKS_PER_TIMEOUT = 16
"""The warning is up for the last quarter of a short timeout, so several looks fall in it."""


def follow_log(client: Client, job: Job) -> None:
    done = threading.Event()
    # A job may print nothing for hours, so the log's own loop cannot be the one to look.
    threading.Thread(target=_warn_of_timeout, args=(job, done), daemon=True).start()
    try:
        for piece in client.logs(job, follow=True):
            write_bytes(piece)
    finally:
        done.set()


def _warn_of_timeout(job: Job, done: threading.Event) -> None:
    if job.timeout_seconds is None:
        return
    pause = max(0.25, min(_LONGEST_PAUSE, job.timeout_seconds / _LOOKS_PER_TIMEOUT))
    warned_of = None
    while not done.wait(pause):
        with suppress(FairgpuError), Client() as client:
            job = client.job(job)
            if job.notice and job.timeout_seconds != warned_of:
                warned_of = job.timeout_seconds
                say(f"Job {job.id} {job.notice}.")
