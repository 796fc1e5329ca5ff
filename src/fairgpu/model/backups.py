"""What a backup is made of, whichever database it came from."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Header:
    schema: str
    """The last migration that the database had had."""
    made_at: int


@dataclass(frozen=True)
class Part:
    """Some rows of one table."""

    table: str
    columns: list[str]
    last_id: int | None
    """The highest id that the table ever gave out, if it gives them."""
    rows: list[list[Any]]
