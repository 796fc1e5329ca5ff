"""Measuring YAML as it will be once its aliases are expanded, without expanding them."""

from collections.abc import Iterable
from dataclasses import dataclass

import yaml

from fairgpu.model.limits import (
    DEEPEST_NESTING,
    LARGEST_DOCUMENT,
    MOST_YAML_VALUES,
    format_limit,
)

TOO_DEEP = f"the file nests too deeply, over {DEEPEST_NESTING} levels; flatten it"
_TOO_MUCH = "with its aliases expanded, the file has over {}; use fewer aliases, or split it"


@dataclass
class _Extent:
    values: int = 0
    characters: int = 0
    depth: int = 0


def first_excess(events: Iterable[yaml.Event]) -> tuple[int, str] | None:
    """The line at which a limit is passed, and which."""
    values = characters = 0
    anchored: dict[str | None, _Extent] = {}
    # For each open collection: its anchor, the totals at its start, and its depth so far.
    opened: list[tuple[str | None, _Extent]] = []
    for event in events:
        # Each value is kept with its whole location, and so is each mistake in one.
        depth, weight = 0, 1 + len(opened) // 10
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = _Extent(1, len(event.value))
            values, characters = values + weight, characters + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            extent = anchored.get(event.anchor, _Extent(1))
            values, characters = values + weight * extent.values, characters + extent.characters
            depth = extent.depth
        elif isinstance(event, yaml.CollectionStartEvent):
            # An alias inside what it names would expand for ever.
            anchored[event.anchor] = _Extent(depth=DEEPEST_NESTING)
            opened.append((event.anchor, _Extent(values, characters, 1)))
            values += weight
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            depth = start.depth
            anchored[anchor] = _Extent(values - start.values, characters - start.characters, depth)
        if depth and opened:
            opened[-1][1].depth = max(opened[-1][1].depth, depth + 1)
        if excess := _excess(values, characters, len(opened) + depth):
            return (event.start_mark.line + 1 if event.start_mark else 1), excess
    return None


def _excess(values: int, characters: int, depth: int) -> str | None:
    if depth > DEEPEST_NESTING:
        return TOO_DEEP
    if values > MOST_YAML_VALUES:
        return _TOO_MUCH.format(f"{MOST_YAML_VALUES:,} keys and values")
    if characters > LARGEST_DOCUMENT:
        return _TOO_MUCH.format(f"{format_limit(LARGEST_DOCUMENT)} of text")
    return None
