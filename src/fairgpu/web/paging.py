"""Long lists are shown a page at a time."""

from collections.abc import Sequence
from typing import TypeVar

from fairgpu.model.views import Page
from fairgpu.service.paging import slice_of as _slice_of

T = TypeVar("T")
ROWS = 50


def slice_of(items: Sequence[T], cursor: str, rows: int = ROWS) -> Page[T]:
    return _slice_of(items, cursor, rows)
