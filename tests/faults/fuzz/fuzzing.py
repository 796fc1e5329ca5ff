"""Damaged inputs, and what a parser must do with any of them."""

import os
import resource
import signal
from contextlib import contextmanager, suppress
from copy import deepcopy
from itertools import pairwise

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from fairgpu.model.errors import InvalidError

EXAMPLES = int(os.environ.get("FAIRGPU_TEST_EXAMPLES", "0"))
_HANG = 3
"""Seconds of CPU, so load does not count. A sound parser needs a hundredth of that."""
_MOST_KIB = 256 * 1024

NASTY = [
    *"0019-+.,:;/|%$*?#&!@=_'\"\\()[]{}<> \t\r\n",
    *("\0", "\x1b", "\x85", "\u00a0", "\u2028", "\ufeff", "\u00b2", "\u0663", "\uff11", "\u0130"),
    *("e999", "e-999", "inf", "nan", "null", "true", "9999", "0000", "9" * 20, "9" * 400),
    *("T", "Z", "+23:59", "-23:59", "0001-01-01", "9999-12-31", "\U0001f600", "---", "- ", ": "),
]


def fuzzed(*strategies, usual=40, **named):
    """The same few examples each time, or FAIRGPU_TEST_EXAMPLES new ones."""
    chosen = settings(
        max_examples=EXAMPLES or usual,
        derandomize=not EXAMPLES,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: chosen(given(*strategies, **named)(test))


class HangError(Exception):
    pass


@contextmanager
def value_or_refusal(*refusals):
    """The block may end in a refusal, but in no other error, no hang and no great allocation."""

    def give_up(*_):
        raise HangError

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _HANG)
    try:
        with suppress(InvalidError, *refusals):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak < _MOST_KIB


def damaged(*samples, longest=100_000):
    """One of the samples, with up to three edits. Long repeats find slow regular expressions."""

    def apply(text, edits):
        for place, length, piece, times in edits:
            start = place % (len(text) + 1)
            piece = text[start : start + length + 1] if piece is None else piece
            times = min(times, longest // max(1, len(piece)))
            text = text[:start] + piece * times + text[start + length :]
        return text[: longest + 5000]

    def edits(random):
        for _ in range(random.choice([1, 1, 1, 2, 3])):
            yield (
                random.randrange(10**6),
                random.choice([0, 0, 1, 1, 2, 4, 8, 20, 40]),
                random.choice([None, random.choice(NASTY), chr(random.randrange(0x3000))]),
                random.choice([1, 1, 1, 1, 0, 2, 30, 5000, longest]),
            )

    # Hypothesis favours small numbers, which would leave the end of each sample untried.
    return st.randoms(use_true_random=True).map(
        lambda random: apply(random.choice(samples), edits(random))
    )


def odd_values(*samples):
    """What JSON may hold in place of what was expected."""
    scalar = st.sampled_from([None, True, 0, -1, 2**31, 2**63, 10**30, 0.5, 1e308, "", *NASTY])
    scalar |= damaged(*samples)
    keys = st.sampled_from(["name", "", "a", *samples])
    return (
        scalar | scalar | st.lists(scalar, max_size=2) | st.dictionaries(keys, scalar, max_size=2)
    )


def places_in(value, above=()):
    children = enumerate(value) if isinstance(value, list) else ()
    for key, child in value.items() if isinstance(value, dict) else children:
        yield (*above, key)
        yield from places_in(child, (*above, key))


def reshaped(sample, values, places=None):
    """The sample with other values in up to three places, which are made if they are missing."""

    def apply(changes):
        whole = deepcopy(sample)
        for place, value in changes:
            part = whole
            with suppress(LookupError, TypeError, AttributeError):
                for key, following in pairwise(place):
                    if isinstance(part, dict):
                        part.setdefault(key, [{}] if following == 0 else {})
                    part = part[key]
                part[place[-1]] = deepcopy(value)
        return whole

    change = st.tuples(st.sampled_from(places or list(places_in(sample))), values)
    return st.lists(change, min_size=1, max_size=3).map(apply)
