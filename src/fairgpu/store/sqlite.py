"""The default database: one file, for one server."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DatabaseError, OperationalError

from fairgpu.model.errors import UnavailableError
from fairgpu.store.migrating import migrate


class Sqlite:
    def __init__(self, path: Path) -> None:
        # It holds jobs' environments. SQLite gives its side files the same mode.
        path.touch(mode=0o600)
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": 30, "isolation_level": None},
            pool_size=16,
            max_overflow=-1,
            hide_parameters=True,
        )
        event.listen(self._engine, "connect", _configure)
        # Writers queue here, since SQLite's own wait for the lock is a sleep that grows.
        self._writing = threading.Lock()
        try:
            with self.write() as connection:
                migrate(connection, str(path))
        except DatabaseError as error:
            raise UnavailableError(f"{path} cannot be opened: {error.orig}") from None

    def read(self) -> AbstractContextManager[Connection]:
        return self._transaction("BEGIN")

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._writing, self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except OperationalError as error:
            raise UnavailableError(f"the database failed: {_explained(error.orig)}") from error


def _explained(error: BaseException | None) -> str:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_FULL:
            return "the server's disk is full; an admin must make room in its data folder"
        case sqlite3.SQLITE_IOERR:
            return "the server's disk cannot be used; an admin must check it, or make room on it"
    return str(error)


def _configure(connection: Any, _: object) -> None:
    for setting in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {setting}")
