"""Finding the row of column names, and with it the delimiter and the kind of table."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from fairgpu.formats.tables.source import Source
from fairgpu.model.limits import MOST_COLUMNS

DELIMITERS = ",;\t|"
MOST_LINES_ABOVE = 100

_SECONDS = re.compile(r"[(\[](s|secs?|seconds)[)\]]\s*$")
_NOT_A_LETTER = re.compile(r"[\W_]")


@dataclass(frozen=True)
class Layout:
    """A kind of table, known by its columns."""

    required: Sequence[Sequence[str]]
    """For each column, the names that it may have."""
    remedy: str
    """What to tell someone whose file lacks one."""


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: list[str]
    quoted: bool
    layout: Layout

    @cached_property
    def missing(self) -> list[Sequence[str]]:
        keys = {key_of(name) for name in set(self.names)}
        return [names for names in self.layout.required if keys.isdisjoint(map(key_of, names))]

    @property
    def complaint(self) -> str:
        lacking = " and no ".join(f'"{names[0]}"' for names in self.missing)
        return f"there is no {lacking} column; {self.layout.remedy}"

    @property
    def matched(self) -> int:
        return len(self.layout.required) - len(self.missing)


def key_of(name: str) -> str:
    """`Min Runtime (s)` and `min_runtime` are the same column."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return _NOT_A_LETTER.sub("", _SECONDS.sub("", folded))


def find_header(source: Source, layouts: Sequence[Layout]) -> Header:
    """The first line that has every required column of a layout."""
    nearest: Header | None = None
    for header in _candidates(source, layouts):
        if not header.missing:
            return header
        if nearest is None or header.matched > nearest.matched:
            nearest = header
    if nearest is None:
        raise source.mistake(1, "the file is empty; export it again")
    if nearest.matched < min(2, len(nearest.layout.required)):
        remedies = "; or ".join(layout.remedy for layout in layouts)
        raise source.mistake(1, f"there is no row of column names; {remedies}")
    raise source.mistake(nearest.line, nearest.complaint)


def _candidates(source: Source, layouts: Sequence[Layout]) -> Iterator[Header]:
    for number, line in enumerate(islice(source.lines(), MOST_LINES_ABOVE + 1), 1):
        if line.isspace():
            continue
        if max(map(line.count, DELIMITERS)) >= MOST_COLUMNS:
            raise source.mistake(number, f"this row has over {MOST_COLUMNS:,} cells; export fewer")
        splits = {delimiter: _split(line, delimiter) for delimiter in DELIMITERS}
        for delimiter in sorted(splits, key=lambda each: -len(splits[each])):
            for layout in layouts:
                yield Header(number, delimiter, splits[delimiter], '"' in line, layout)


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
