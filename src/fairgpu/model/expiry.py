"""The dates that people write as an expiry."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from fairgpu.model.errors import InvalidError
from fairgpu.model.units import DAY, HOUR, to_instant

EXPIRES_FORM = r"\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d))?"
EXPIRES_REMEDY = "write it like 2030-06-30 or 2030-06-30T18:00:00Z"
_WESTERNMOST = 12 * HOUR
_FIRST, _LAST = (to_instant(datetime(*day, tzinfo=UTC)) for day in ((1, 1, 1), (9999, 12, 31)))


def parse_expiry(text: str) -> int:
    """A date lasts until it has ended in every time zone, so it is early for nobody."""
    if re.fullmatch(EXPIRES_FORM, text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            if not moment.tzinfo:
                return min(_LAST, to_instant(moment.replace(tzinfo=UTC)) + DAY + _WESTERNMOST)
            return max(_FIRST, min(_LAST, to_instant(moment)))
    raise InvalidError(f'"{text}" is not a date, or a time with its zone; {EXPIRES_REMEDY}')
