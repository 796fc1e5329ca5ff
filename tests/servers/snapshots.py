"""A copy of a SQLite database that is in use, with no allowance made for restoring it."""

import sqlite3
from contextlib import closing


def snapshot(database, copy):
    with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
    return copy
