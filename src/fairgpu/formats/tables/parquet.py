"""A Parquet file as a table of text, so that the same columns read it. A row counts as a line."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fairgpu.formats.tables.header import Header, Layout
from fairgpu.formats.tables.source import Source
from fairgpu.formats.tables.table import Row, Table
from fairgpu.model.errors import InvalidError
from fairgpu.model.extras import require_extra
from fairgpu.model.limits import UNPACKS_TOO_FAR, most_unpacked

_BATCH = 1024


def open_table(path: Path, layout: Layout, name: str | None = None) -> Table:
    """Parquet or text, by the file's content."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) == b"PAR1":
                return ParquetTable(path, layout, name)
    return Table(Source(path, name), [layout])


class ParquetTable(Table):
    """Only columns that have been asked for are read. The others are blank."""

    def __init__(self, path: Path, layout: Layout, name: str | None = None) -> None:
        self._path, self._source = path, Source(path, name)
        self._wanted: set[int] = set()
        self.name, self.layout, self.delimiter = self._source.name, layout, ","
        with self._opened() as file:
            self.names = file.schema_arrow.names
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            unpacked = sum(max(group.total_byte_size, group.num_rows) for group in groups)
        self._header = Header(1, self.delimiter, self.names, False, layout)
        if self._header.missing:
            raise self.mistake(1, self._header.complaint)
        if unpacked > most_unpacked(path.stat().st_size):
            raise self.mistake(1, UNPACKS_TOO_FAR)

    def find(self, *names: str) -> int | None:
        if (position := super().find(*names)) is not None:
            self._wanted.add(position)
        return position

    def rows(self) -> Iterator[Row]:
        wanted, line = [self.names[position] for position in self._wanted], 0
        with self._opened() as file:
            for batch in file.iter_batches(_BATCH, columns=wanted, use_threads=False):
                blank = [""] * len(batch)
                columns = [_texts(batch[name]) if name in wanted else blank for name in self.names]
                for cells in zip(*columns, strict=True):
                    line += 1
                    yield Row(line, list(cells))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        require_extra("parquet")
        from pyarrow import ArrowException, parquet

        try:
            with parquet.ParquetFile(self._path, buffer_size=2**20, pre_buffer=False) as file:
                yield file
        except (ArrowException, OSError, UnicodeError):
            problem = "the Parquet file is cut short or damaged; copy or export it again"
            raise InvalidError(f"{self.name}: {problem}") from None


def _texts(column: Any) -> list[str]:
    if column.type.num_fields:
        return [
            "" if cell is None else json.dumps(cell, default=str) for cell in column.to_pylist()
        ]
    if getattr(column.type, "tz", None):
        from pyarrow import timestamp

        # Arrow finds no time zone, not even UTC, on a system without a database of them.
        column = column.cast(timestamp(column.type.unit))
    texts: list[str] = column.cast("string").fill_null("").to_pylist()
    return texts
