"""FOCUS files summed by day, in bounded memory, and cut into parts that fit a request."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from datetime import date
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryFile

import msgspec

from fairgpu.costs.bill_sums import by_day, fingerprint
from fairgpu.formats.focus.rows import FocusFile, What
from fairgpu.model.bills import BillKey, BillPart, Charges, DayCost
from fairgpu.model.errors import InvalidError

# Sizes are rough counts of bytes.
_MOST_HELD, _LARGEST_PART = 96 * 2**20, 2**19
_COST, _ENTRY = 50, 350
_ENCODE = msgspec.json.Encoder().encode
_KIND = msgspec.json.Decoder(tuple[bool, What]).decode
_COSTS = msgspec.json.Decoder(list[DayCost]).decode
_Held = dict[tuple[int, bool, bytes, str], bytearray]
"""Costs by bill, being metered, `What` and resource. As JSON, they take a sixth of the memory."""


def read_bills(files: Mapping[Path, str], currency: str) -> Iterator[BillPart]:
    """The files of one export, each with the name that messages call it.

    A mistake may be raised after some parts, so nothing is to count before the end.
    """
    read: dict[frozenset[tuple[BillKey, int]], str] = {}
    for path, name in files.items():
        prints: dict[BillKey, int] = {}
        for part in _parts_of(FocusFile(path, name, currency), currency):
            prints[part.key] = fingerprint(part.charges, prints.get(part.key, 0))
            yield part
        content = frozenset(prints.items())
        if content in read and any(prints.values()):
            raise InvalidError(f"{name} has the same rows as {read[content]}; leave one out")
        read[content] = name
    if not any(read):
        raise InvalidError(f"{', '.join(files.values())}: there are no rows; export it again")


def _parts_of(file: FocusFile, currency: str) -> Iterator[BillPart]:
    """A merge sort: what does not fit in memory waits in temporary files, each in order.

    A file lists all resources for one hour and then for the next, and the server wants each once.
    """
    bills: dict[BillKey, tuple[int, BillPart]] = {}
    held: _Held = defaultdict(bytearray)
    with ExitStack() as stack:
        spills, size = [], 0
        for (key, day, metered, ends_in), what, resource, billed, effective in file:
            if key not in bills:
                bills[key] = len(bills), BillPart(key=key, currency=currency)
            number, bill = bills[key]
            bill.rows += 1
            if metered:
                bill.first_day = min(bill.first_day or date.max, day)
                bill.until = max(bill.until or date.min, ends_in)
            if billed or effective:
                costs = held[number, metered, what, resource]
                size += _COST if costs else _COST + _ENTRY + len(what) + len(resource)
                costs += b"," + _ENCODE((day, billed, effective))
            if size > _MOST_HELD:
                spills.append(spill := stack.enter_context(TemporaryFile()))
                spill.writelines(_drained(held))
                spill.seek(0)
                size = 0
        unsent = dict(bills.values())
        fields = (line.split(b"\t") for line in heapq.merge(*spills, _drained(held)))
        for number_text, lines in groupby(fields, itemgetter(0)):
            yield from _cut(unsent.pop(int(number_text)), lines)
        yield from unsent.values()


def _drained(held: _Held) -> list[bytes]:
    """Lines of bill, kind, resource and costs, in order. JSON has no bare tabs or line ends."""
    lines = []
    while held:
        (number, metered, what, resource), costs = held.popitem()
        fields = number, _ENCODE(metered), what, _ENCODE(resource), bytes(costs)
        lines.append(b"%d\t[%b,%b]\t%b\t%b\n" % fields)
    lines.sort()
    return lines


def _cut(part: BillPart, lines: Iterable[list[bytes]]) -> Iterator[BillPart]:
    """The part that is given becomes the first."""
    size, last = 0, b""
    for (kind, resource), group in groupby(lines, itemgetter(1, 2)):
        if size > _LARGEST_PART:
            yield part
            part, size, last = BillPart(key=part.key, currency=part.currency), 0, b""
        if kind != last:
            metered, what = _KIND(kind)
            part.charges.append(Charges(**what._asdict(), metered=metered, resources={}))
            size, last = size + _ENTRY + len(kind), kind
        days = by_day(_COSTS(b"[%b]" % b"".join(line[3] for line in group)[1:]))
        part.charges[-1].resources[msgspec.json.decode(resource)] = days
        size += len(resource) + _COST * len(days)
    yield part
