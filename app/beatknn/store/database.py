"""Connections, transactions and migrations, with the differences between SQLite and Postgres settled here."""

import selectors
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Double,
    Engine,
    create_engine,
    event,
    exc,
    func,
    literal_column,
    make_url,
    select,
)
from sqlalchemy.orm import Session

from beatknn.errors import ConflictError, InputError
from beatknn.store.tables import Base

if TYPE_CHECKING:
    from alembic.config import Config

DATABASE_AWAY = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)
"""Errors that say nothing about the request, and that may be gone at the next try."""

_WAIT_SECONDS = 30
_ANSWER_SECONDS = 5
_USES_BEFORE_PREPARING = 5
# A frozen process must not keep its row locks.
_END_IF_FROZEN = f"SET LOCAL idle_in_transaction_session_timeout = '{_WAIT_SECONDS}s'"
# Earlier versions can corrupt a write-ahead log that several connections share.
_SAFE_WAL_VERSION = (3, 51, 3)
_SQLITE_CLOCK: ColumnElement[float] = literal_column("((julianday('now') - 2440587.5) * 86400.0)", Double())
_POSTGRES_CLOCK: ColumnElement[float] = literal_column("date_part('epoch', clock_timestamp())", Double())


def is_disk_full(error: BaseException) -> bool:
    cause = getattr(error, "orig", None)
    return getattr(cause, "sqlstate", None) == "53100" or getattr(cause, "sqlite_errorname", None) in (
        "SQLITE_FULL",
        "SQLITE_IOERR_WRITE",
    )


def clock_of(database: Engine | Connection) -> ColumnElement[float]:
    """Seconds on the database's clock, the only one that all machines share."""
    return _SQLITE_CLOCK if database.dialect.name == "sqlite" else _POSTGRES_CLOCK


def _sqlite_engine(url: URL, begin: str | None) -> Engine:
    # One connection: overlapping readers in one process would never let another process's writer in.
    engine = create_engine(
        url,
        pool_size=1,
        max_overflow=0,
        pool_timeout=_WAIT_SECONDS,
        hide_parameters=True,
        connect_args={"timeout": _WAIT_SECONDS, "isolation_level": None, "check_same_thread": False},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: Any) -> None:
        journal = "WAL" if sqlite3.sqlite_version_info >= _SAFE_WAL_VERSION else "TRUNCATE"
        for pragma in ("foreign_keys=ON", "secure_delete=ON", "cache_size=-65536", f"journal_mode={journal}"):
            connection.execute(f"PRAGMA {pragma}")

    if begin:
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
    return engine


def _postgres_engine(url: URL, connections: int) -> Engine:
    import psycopg

    timeouts = {"connect_timeout": "3", "tcp_user_timeout": "15000", "keepalives_idle": "10"}
    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query={**timeouts, **url.query}),
        pool_size=connections,
        # A lone connection is taken in turns (see Database), so only a nested session ever opens this spare one.
        max_overflow=1 if connections == 1 else 0,
        pool_timeout=_WAIT_SECONDS,
        hide_parameters=True,
        # Behind PgBouncer each transaction may get another server session, so nothing may outlast one.
        connect_args={"prepare_threshold": None},
    )

    def answers(connection: psycopg.Connection) -> bool:
        """SQLAlchemy's own ping would wait for ever on a server that is frozen."""
        server, deadline = connection.pgconn, time.monotonic() + _ANSWER_SECONDS
        with suppress(psycopg.OperationalError), selectors.DefaultSelector() as selector:
            server.send_query(b"")
            selector.register(connection.fileno(), selectors.EVENT_READ)
            while selector.select(deadline - time.monotonic()):
                server.consume_input()
                while not server.is_busy():
                    if (result := server.get_result()) is None:
                        return True
                    if result.error_message:
                        return False
        return False

    @event.listens_for(engine, "connect", insert=True)
    def ping_new(connection: psycopg.Connection, record: Any) -> None:
        """PgBouncer accepts a connection even while its pool is full, or Postgres is down."""
        if not answers(connection):
            connection.close()
            raise exc.TimeoutError("The database accepted a connection, but does not answer.")
        record.info["is_new"] = True
        # Planning is most of what a query costs Postgres. A pooler shows itself by giving out process ids of its own.
        if connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
            connection.prepare_threshold = _USES_BEFORE_PREPARING
        connection.rollback()

    @event.listens_for(engine, "checkout")
    def ping_used(connection: psycopg.Connection, record: Any, _proxy: Any) -> None:
        if not (record.info.pop("is_new", False) or answers(connection)):
            raise exc.InvalidatePoolError  # SQLAlchemy then opens a new one

    return engine


class Database:
    """Transactions are short and never nested: SQLite has one reader and one writer a process."""

    def __init__(self, url: str, connections: int = 10) -> None:
        """`connections` is the most that this process opens to Postgres. Threads wait for a free one."""
        self._turn: AbstractContextManager[Any] = nullcontext()
        try:
            parsed = make_url(url)
        except (exc.ArgumentError, ValueError):
            raise InputError("BEATKNN_DATABASE_URL is not a URL such as postgresql://user@host/name.") from None
        backend = parsed.get_backend_name()
        self.is_sqlite = backend == "sqlite"
        if self.is_sqlite and parsed.database not in (None, "", ":memory:"):
            Path(str(parsed.database)).parent.mkdir(parents=True, exist_ok=True)
            # Taking the write lock first: an upgrade from reading fails at once, whatever the timeout.
            self.engine = _sqlite_engine(parsed, "BEGIN IMMEDIATE")
            self.read_engine = _sqlite_engine(parsed, None)
        elif backend in ("postgres", "postgresql"):
            self.engine = _postgres_engine(parsed, connections)
            if connections == 1:
                self._turn = threading.RLock()
            self.read_engine = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        else:
            raise InputError("BEATKNN_DATABASE_URL must name a Postgres database or an SQLite file.")

    @contextmanager
    def read(self) -> Iterator[Session]:
        with self._turn, Session(self.read_engine, autoflush=False) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            if not self.is_sqlite:
                session.connection().exec_driver_sql(_END_IF_FROZEN)
            yield session

    @property
    def clock(self) -> ColumnElement[float]:
        return clock_of(self.engine)

    def insert_if_absent(self, session: Session, table: type[Base], **values: Any) -> None:
        dialect = import_module(f"sqlalchemy.dialects.{self.engine.dialect.name}")
        session.execute(dialect.insert(table).values(**values).on_conflict_do_nothing())

    def close(self) -> None:
        self.engine.dispose()
        self.read_engine.dispose()


# Migrations. Alembic is slow to import, and local commands do without it.


_ADVISORY_LOCK = 0x626B6E6E


def alembic_config() -> "Config":
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", "beatknn_migrations:.")
    return config


def migrate(database: Database) -> None:
    """Safe to call from several processes at once: one migrates while the others wait."""
    from alembic import command
    from alembic.util import CommandError

    config = alembic_config()
    with database.engine.begin() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise ConflictError(f"A newer beatknn wrote this database; upgrade to open it. ({error})") from None


def is_current(database: Database) -> bool:
    from alembic.runtime.migration import MigrationContext
    from alembic.script import ScriptDirectory

    with database.read_engine.connect() as connection:
        revision = MigrationContext.configure(connection).get_current_revision()
    return revision == ScriptDirectory.from_config(alembic_config()).get_current_head()
