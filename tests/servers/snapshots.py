"""Copies of SQLite databases."""

import sqlite3
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

from fairgpu.store.database import Store


def snapshot(database, copy):
    """Of one that is in use, with no allowance made for restoring it."""
    with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
    return copy


def new_store(database):
    """To copy the empty tables is many times quicker than to create them."""
    if not database.exists():
        database.parent.mkdir(exist_ok=True)
        database.touch(0o600)
        database.write_bytes(_empty_tables())
    return Store(database)


@cache
def _empty_tables():
    with tempfile.TemporaryDirectory() as folder, closing(Store(Path(folder, "new.db"))):
        return snapshot(Path(folder, "new.db"), Path(folder, "copy.db")).read_bytes()
