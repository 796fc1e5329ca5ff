"""What every use case works with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fairgpu.model.errors import InvalidError
from fairgpu.model.phrases import Phrase, phrase
from fairgpu.model.views import Page
from fairgpu.service.engine.loop import EngineAccess
from fairgpu.service.policies import Policies
from fairgpu.service.pools import Site
from fairgpu.settings.file import Settings
from fairgpu.store.database import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    store: Store
    policies: Policies
    site: Site
    loop: EngineAccess
    clock: Callable[[], int]
    settings: Settings


def parse_id(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 18 else None


def parse_cursor(cursor: str | None) -> int | None:
    if cursor and parse_id(cursor) is None:
        raise InvalidError("this is not a cursor; pass the `next` of the page before")
    return parse_id(cursor or "")


def page_of(items: list[T], limit: int, cursor_of: Callable[[T], str]) -> Page[T]:
    """`items` has one more than the limit if there is another page."""
    return Page(items[:limit], cursor_of(items[limit - 1]) if len(items) > limit else None)


def slice_of(items: Sequence[T], cursor: str | None, limit: int) -> Page[T]:
    """For a list that its use case gives whole."""
    start = parse_cursor(cursor) or 0
    end = start + limit
    return Page(list(items[start:end]), str(end) if end < len(items) else None)


def check_text(text: str | None, what: Phrase | str, longest: int) -> None:
    """Text that is shown to others is one line that a terminal cannot take for a command."""
    if text is not None and not (text.isprintable() and len(text) <= longest):
        raise InvalidError(
            phrase(
                "{what} must be one line of at most {most} printable characters",
                what=what,
                most=longest,
            )
        )
