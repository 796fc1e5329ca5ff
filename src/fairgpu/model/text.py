"""Small forms of text that several doors read."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO
from unicodedata import category

from fairgpu.model.errors import InvalidError
from fairgpu.model.limits import LARGEST_DOCUMENT, format_limit
from fairgpu.model.phrases import Phrase, phrase


def parse_pairs(pairs: Iterable[str], what: str) -> dict[str, str]:
    values = {}
    for pair in pairs:
        name, equals, values[name] = pair.partition("=")
        if not (name and equals):
            raise InvalidError(f'"{pair}" is not {what}; write it as NAME=VALUE')
    return values


def parse_id(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 18 else None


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


def read_document(path: Path) -> str:
    with path.open("rb") as file:
        return document_from(file, str(path))


def document_from(stream: BinaryIO, name: str) -> str:
    if len(content := stream.read(LARGEST_DOCUMENT + 1)) > LARGEST_DOCUMENT:
        most = format_limit(LARGEST_DOCUMENT)
        raise InvalidError(f"{name} is over {most}; check that it is the right file")
    return decode(content, name)


def decode(content: bytes, name: str) -> str:
    """The text of a file as editors save it: UTF-8 or UTF-16, with or without a BOM."""
    utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    try:
        return content.decode("utf-16" if utf16 else "utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidError(f"{name}:{line}: this is not UTF-8 text; save it as UTF-8") from None


def has_controls(text: str) -> bool:
    """Unlike `isprintable`, it lets emoji and the joiners of some scripts pass."""
    return any(category(c) in ("Cc", "Cs") for c in text)


def printable(text: str) -> str:
    """With escapes for what a terminal, a database or JSON might not take."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def masked(text: str, mask: str = " ") -> str:
    """On one line, with the mask in place of each character that cannot be printed."""
    return "".join(c if c.isprintable() else mask for c in text)
