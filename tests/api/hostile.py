"""A request that works, with a few of its values swapped for ones that should not."""

import copy
import json
import re
from contextlib import suppress

from hypothesis import strategies as st

_HUGE = "9" * 400
NUMBERS = [-1, 0, 0.5, 2**31, 2**63, -(2**63) - 1, 10**17 - 1, 10**30, 1e308, "nan", "inf", "²"]
DATES = ["0001-01-01", "1969-12-31", "9999-12-31", "2026-02-30", "2026-W01-1", "2199-12-31"]
DATES += ["9999-12-31T23:59-23:59", "0001-01-01T00:00+23:59", "2026-01-06T00:00:00.001Z"]
DATES += ["0000-01", "0001-01", "9999-12", "0000-Q1", "0001-Q1", "9999-Q4", "9999", "9999-W52"]
AMOUNTS = ["0s", "-1h", "1ms", "36500d", f"{_HUGE}w", "0%", f"{_HUGE}%", f"{_HUGE} gpus"]
AMOUNTS += ["0.0000001 gpu-hours", f"{_HUGE}Gi", f"1-{_HUGE}", "1e999999", "NaN", "1e-999999"]
TEXTS = ["", "\0", "\ud800", "x" * 9000, "9" * 5000, "a/../%_\\'\"{0}\n", "\U0001f600\u202e", "="]
TEXTS += ["*", "/", "lab", "lab/a/", "cloud", "1"]
SHAPES = [None, True, [], {}, [None], {"": None}]
_ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


def like(value):
    """Those that would get past the first check of such a value."""
    if isinstance(value, dict | list):
        return SHAPES
    if re.fullmatch(r"\d{4}-.*|latest", text := str(value)):
        return DATES
    if text.isdigit() or not text:
        return NUMBERS
    return AMOUNTS + DATES[:3] if text[0].isdigit() else TEXTS


def places(value, at=()):
    """The keys that lead to each value inside it."""
    inside = {}
    if isinstance(value := _opened(value), dict | list):
        inside = value if isinstance(value, dict) else dict(enumerate(value))
    for key, each in inside.items():
        yield (*at, key)
        yield from places(each, (*at, key))


def value_at(value, place):
    return value_at(_opened(value)[place[0]], place[1:]) if place else value


def swapped(value, place, new, *, key=False):
    """A copy with `new` at that place, or as its last key. JSON in a text is reached into."""
    holder = copy.copy(_opened(value))
    if len(place) > 1:
        holder[place[0]] = swapped(holder[place[0]], place[1:], new, key=key)
    elif key and isinstance(holder, dict):
        holder[str(new)] = holder.pop(place[0])
    else:
        holder[place[0]] = new
    return json.dumps(holder) if isinstance(value, str) else holder


@st.composite
def spoilt(draw, value, depth=1):
    """Nothing above `depth` is touched."""
    for _ in range(draw(st.integers(1, 2))):
        if found := [place for place in places(value) if len(place) >= depth]:
            place = draw(st.sampled_from(found))
            alike = st.sampled_from(like(value_at(value, place)))
            other = st.sampled_from(NUMBERS + DATES + AMOUNTS + TEXTS + SHAPES)
            new = draw(draw(st.sampled_from([alike, alike, other, _ANY_JSON])))
            as_key = len(place) > depth and draw(st.sampled_from([False, False, False, True]))
            value = swapped(value, place, new, key=as_key)
    return value


def _opened(value):
    if isinstance(value, str) and value.startswith('{"'):
        with suppress(ValueError):
            return json.loads(value)
    return value
