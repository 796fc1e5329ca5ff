"""Measuring JSON before it is parsed, since parsing is what takes the memory and the stack."""

from itertools import accumulate

from fairgpu.model.errors import InvalidError, TooLargeError
from fairgpu.model.limits import DEEPEST_NESTING, MOST_JSON_VALUES

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def check_extent(text: bytes, name: str) -> None:
    # Python's parser would take UTF-16, in which quotes cannot be told by their bytes.
    if b"\0" in text[:4]:
        raise InvalidError(f"{name} is not UTF-8 text; send it as UTF-8")
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    # A value has two quotes, and its key two more.
    pieces = marks.split(b'"', 4 * MOST_JSON_VALUES)
    outside = b"".join(pieces[::2])
    brackets = outside.replace(b",", b"")
    if len(outside) - len(brackets) // 2 > MOST_JSON_VALUES:
        raise TooLargeError(f"{name} has over {MOST_JSON_VALUES:,} values; send less at once")
    if max(accumulate(_STEPS.get(mark, 0) for mark in brackets), default=0) > DEEPEST_NESTING:
        raise TooLargeError(f"{name} nests over {DEEPEST_NESTING} deep; flatten it")
