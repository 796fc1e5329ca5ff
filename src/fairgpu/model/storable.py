"""What every door refuses, since no database or reply could carry it."""

import msgspec

from fairgpu.model.errors import InvalidError
from fairgpu.model.phrases import phrase

_NULL = phrase("the request holds a null character; remove it")


def check_no_null(*texts: str) -> None:
    if any("\0" in text for text in texts):
        raise InvalidError(_NULL)


def check_json(document: bytes, what: str) -> None:
    """Python's own reader lets in NaN and lone surrogates."""
    try:
        msgspec.json.decode(document)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidError(f"{what} is not JSON in valid UTF-8: {error}") from None
    if rb"\u0000" in document.replace(rb"\\", b""):
        raise InvalidError(_NULL)
