"""A file as lines of text, whatever its compression and encoding."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, cast

from fairgpu.model.errors import InvalidError
from fairgpu.model.limits import LEAST_LINE, LONGEST_TABLE_LINE, UNPACKS_TOO_FAR, most_unpacked

_HEAD = 4096
_GZIP = b"\x1f\x8b"
_AS_CSV = "save it as CSV"
_UNPACK = "unpack it first, or use gzip"
_OTHER_KINDS = {
    b"PK\x03\x04": f"an Excel workbook or a zip archive; {_AS_CSV}",
    b"\xd0\xcf\x11\xe0": f"an Excel workbook; {_AS_CSV}",
    b"PAR1\x15": f"a Parquet file; {_AS_CSV}",
    b"%PDF-": "a PDF; export the data as CSV",
    b"BZh91AY": f"compressed with bzip2; {_UNPACK}",
    b"\xfd7zXZ": f"compressed with xz; {_UNPACK}",
    b"\x28\xb5\x2f\xfd": f"compressed with zstd; {_UNPACK}",
}
# The little-endian mark of UTF-32 starts with that of UTF-16, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_MOST_CONTROL = 0.05


class Source:
    """Can be read more than once, because an ambiguous cell is settled by looking ahead."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.name = name or str(path)
        self._path = path
        self._piped: bytes | None = None

    def lines(self) -> Iterator[str]:
        """Every kind of line end becomes a line feed."""
        number = unpacked = allowed = 0
        try:
            with ExitStack() as stack:
                stored = stack.enter_context(self._open_bytes())
                text = self._open_text(stored, stack)
                while line := text.readline(LONGEST_TABLE_LINE):
                    number += 1
                    unpacked += max(LEAST_LINE, len(line))
                    if len(line) == LONGEST_TABLE_LINE:
                        raise self.mistake(number, "this line is far too long; export it again")
                    if unpacked > allowed and unpacked > (allowed := most_unpacked(stored.tell())):
                        raise self.mistake(number, UNPACKS_TOO_FAR)
                    yield line if line.isascii() else _mend(line)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            problem = "the gzip file is cut short or damaged; copy or export it again"
            raise self.mistake(number + 1, problem) from None
        except UnicodeError:
            problem = "the text is damaged here or soon after; save it again as UTF-8"
            raise self.mistake(number + 1, problem) from None
        except OSError as error:
            cause = (error.strerror or str(error)).lower()
            raise InvalidError(f"{self.name}: cannot be read: {cause}; check the path") from None

    def mistake(self, line: int, message: str) -> InvalidError:
        return InvalidError(f"{self.name}:{line}: {message}")

    def _open_text(self, stream: IO[bytes], stack: ExitStack) -> IO[str]:
        if _head(stream).startswith(_GZIP):
            stream = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=stream)))
        head = _head(stream)
        for magic, kind in _OTHER_KINDS.items():
            if head.startswith(magic):
                raise self.mistake(1, f"this is {kind}")
        encoding = _encoding(head)
        text = head.decode(encoding, "replace")
        if len(_CONTROL.findall(text)) > _MOST_CONTROL * len(text):
            raise self.mistake(1, f"this is not a text file; {_AS_CSV}")
        errors = "surrogateescape" if encoding == "utf-8-sig" else "strict"
        return stack.enter_context(io.TextIOWrapper(stream, encoding, errors))

    def _open_bytes(self) -> IO[bytes]:
        if self._piped is None and self._path.is_fifo():
            self._piped = self._path.read_bytes()
        return self._path.open("rb") if self._piped is None else io.BytesIO(self._piped)


def _head(stream: IO[bytes]) -> bytes:
    head = stream.read(_HEAD)
    stream.seek(0)
    return head


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # In UTF-16, digits and delimiters have a zero byte, always on the same side.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 8, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


def _mend(line: str) -> str:
    """What is not UTF-8 is Windows-1252. Joined files have byte order marks in the middle."""
    try:
        line.encode()
    except UnicodeEncodeError:
        return line.encode(errors="surrogateescape").decode("cp1252", "replace")
    return line.lstrip("\ufeff")
