"""PostgreSQL, made to behave as SQLite does: reads see a snapshot, and writes take turns.

It needs the extra `postgres`, so import it only for a server that is given a URL.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.types.string import StrDumperUnknown
from sqlalchemy import URL, Connection, create_engine, event, exc, make_url

from fairgpu.model.errors import InvalidError, UnavailableError
from fairgpu.store.complaints import first_line, name_of, require_utf8
from fairgpu.store.migrating import migrate

_WRITE_LOCK = int.from_bytes(b"fairgpu")
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ"
# Under a stricter level, the snapshot would date from before the wait for the lock.
_WRITE = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
_SESSION = "SET lock_timeout = '30s'; SET idle_in_transaction_session_timeout = '2min'"
# Without these, a host that vanishes holds a caller for many minutes. The URL may override them.
_NETWORK = {
    "connect_timeout": "5",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}
_FORM = "write it like postgresql://user:password@host/name, with any @ in the password as %40"


class Postgres:
    def __init__(self, url: str) -> None:
        address = parse_url(url)
        self.name = name_of(address)
        self.replica = f"fairgpu-{secrets.token_hex(6)}"
        """The name under which PostgreSQL lists this server's sessions."""
        self._engine = create_engine(
            address,
            connect_args={
                "autocommit": True,
                "application_name": self.replica,
                "client_encoding": "utf8",
            },
            pool_size=10,
            max_overflow=10,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        event.listen(self._engine, "connect", _configure)
        # With one writer a server at the lock, a frozen server delays the others only once.
        self._writing = threading.Lock()
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def read(self) -> AbstractContextManager[Connection]:
        return self._transaction(_READ)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._writing, self._transaction(_WRITE) as connection:
            yield connection

    def connect(self) -> psycopg.Connection[Any]:
        """A session of the caller's own, in which each statement commits by itself."""
        arguments, options = self._engine.dialect.create_connect_args(self._engine.url)
        options = {**options, "application_name": self.replica, "autocommit": True}
        return psycopg.connect(*arguments, **options)

    def failure(self, error: BaseException | None) -> UnavailableError:
        return UnavailableError(f"{self.name} failed: {first_line(error)}")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except exc.DataError as error:
            cause = first_line(error.orig)
            raise InvalidError(f"a value does not fit the database: {cause}; change it") from None
        except (exc.OperationalError, exc.InternalError) as error:
            raise self.failure(error.orig) from None
        except exc.TimeoutError:
            raise UnavailableError(f"{self.name} is too slow to keep up; try again") from None

    def _prepare(self) -> None:
        remedy = "check --database or FAIRGPU_DATABASE_URL"
        try:
            self._engine.connect().close()
            with self.write() as connection:
                require_utf8(connection, self.name)
                migrate(connection, self.name)
        except exc.DBAPIError as error:
            cause = first_line(error.orig)
            raise UnavailableError(f"{self.name} cannot be opened: {cause}; {remedy}") from None


class _TextWithoutNul(StrDumperUnknown):
    """PostgreSQL has no NUL, and one in a job's last words must not fail the engine's commit."""

    def dump(self, obj: str) -> Buffer | None:
        return super().dump(obj.replace("\0", "\N{REPLACEMENT CHARACTER}"))


def _configure(connection: psycopg.Connection[Any], _: object) -> None:
    connection.adapters.register_dumper(str, _TextWithoutNul)
    connection.execute(_SESSION)


def parse_url(url: str) -> URL:
    """No message quotes the URL: in a malformed one, any part may be the password."""
    try:
        address = make_url(url.strip())
    except (exc.ArgumentError, ValueError):
        address = None
    schemes = ("postgres", "postgresql", "postgresql+psycopg")
    if address is None or address.drivername not in schemes or url.count("@") > 1:
        raise InvalidError(f"--database or FAIRGPU_DATABASE_URL is no PostgreSQL URL; {_FORM}")
    return address.set(drivername="postgresql+psycopg", query={**_NETWORK, **address.query})
