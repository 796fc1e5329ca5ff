"""From a seed to a played history, or to a failure that says how to replay it."""

import logging
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

from fairgpu.policy.policy import Policy
from tests.faults.simulation.fate import Fate, Violation
from tests.faults.simulation.history import History

STEPS, FEW_STEPS = 32, 12
_parse_once = cache(Policy.parse)


class Failure(AssertionError):
    def __init__(self, message, trace):
        super().__init__(message)
        self.trace = trace


def play(databases, seed, crash_at=None):
    """With `crash_at` it is short, and crashes only at that commit boundary; 0 is at none."""
    fate = Fate(seed, crash_at)
    try:
        with (
            databases.fresh() as both,
            _no_bug_logged(),
            patch.object(Policy, "parse", _parse_once),
        ):
            history = History(fate, *both)
            with patch("fairgpu.service.notices.routing.post_to_slack", history.estate.send):
                history.storm(STEPS if crash_at is None else FEW_STEPS)
                history.calm()
    except (Violation, Exception) as error:
        flags = f"--replay {seed}" + ("" if crash_at is None else f" --crash-at {crash_at}")
        replay = f"replay it with `python -m tests.faults.soak {flags}`"
        raise Failure(f"seed {seed}: {error}; {replay}", fate.trace) from error
    fate.counts["histories" if crash_at is None else "short histories"] += 1
    fate.counts["commit boundaries"] = fate.boundaries
    return fate


def play_with_each_crash(databases, seed):
    """One short history, again and again, until it has crashed at every commit boundary."""
    for boundary in range(1, play(databases, seed, 0).boundaries + 1):
        yield play(databases, seed, boundary)


class _Alarm(logging.Handler):
    def handle(self, record):
        if record.exc_info:
            raise Violation(f"a bug is logged: {record.getMessage()}") from record.exc_info[1]


@contextmanager
def _no_bug_logged():
    """The product logs an unforeseen error with its trace, and goes on."""
    logger = logging.getLogger("fairgpu")
    with patch.multiple(logger, handlers=[_Alarm()], propagate=False):
        yield
