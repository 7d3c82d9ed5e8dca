"""The monitor's SQLite file: one writer at a time, with any number of concurrent readers."""

import logging
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ...articles.errors import NewsdeskError
from ...articles.stories import get_hidden_reason
from ...broker.timing import Interval
from . import migration, outbox
from .sql import Sql, create_tables, get_public_statuses, set_metadata

log = logging.getLogger(__name__)

APPLICATION_ID = int.from_bytes(b"NDSK")
FORMAT_VERSION = 3
_LOCK_TIMEOUT_SECONDS = 30


class DatabaseReader:
    """Opens read transactions, which do not block the writer.

    Queries can call the SQL function `hidden(status, embargoed)`. It returns the reason why a row
    is not public given `public_statuses`, or NULL.
    """

    def __init__(self, path: Path, public_statuses: Collection[str] = ()) -> None:
        self.path, self.public_statuses = path, public_statuses

    @contextmanager
    def read_transaction(self) -> Iterator[Sql]:
        with _wrap_sqlite_errors(self.path), closing(self._connect()) as sql:
            sql.execute("PRAGMA query_only = ON")
            sql.execute("BEGIN")
            yield sql

    def _connect(self) -> Sql:
        sql = sqlite3.connect(
            self.path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        sql.create_function("hidden", 2, self._get_hidden_reason)
        return sql

    def _get_hidden_reason(self, status: str | None, embargoed: str | int | None) -> str | None:
        fields = {"status": status, "embargoed": embargoed == 1 or embargoed}
        return get_hidden_reason(fields, self.public_statuses)


class DatabaseWriter(DatabaseReader):
    """Opens write transactions on a file in the current format, also while a monitor runs."""

    def __init__(
        self,
        path: Path,
        public_statuses: Collection[str] = (),
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        super().__init__(path, public_statuses)
        self.has_erased_text = True
        """Whether the write-ahead log may contain erased text. `truncate_wal` resets it."""
        self.change_count = 0
        """The number of row changes committed by this connection."""
        self._should_stop = should_stop
        self._lock = threading.Lock()
        with _wrap_sqlite_errors(path), ExitStack() as resources:
            self._sql = resources.enter_context(closing(self._connect()))
            _read_format_version(self._sql, path)  # Leave an unsupported file unchanged.
            # A power failure may roll back the last transactions, but their offsets too.
            # The page size applies to a new file. It halves the writes for a backlog's index pages.
            self._sql.executescript(
                """PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                   PRAGMA secure_delete = ON; PRAGMA cache_size = -65536;
                   PRAGMA wal_autocheckpoint = 8192; PRAGMA journal_size_limit = 67108864;
                   PRAGMA busy_timeout = 100"""
            )
            self._resources = resources.pop_all()

    @contextmanager
    def write_transaction(self) -> Iterator[Sql]:
        with self._lock, _wrap_sqlite_errors(self.path):
            with self._sql:
                self._begin_immediate()
                yield self._sql
            self.change_count = self._sql.total_changes

    def truncate_wal(self) -> None:
        """Checkpoint and truncate the write-ahead log, unless a reader is using it."""
        with self._lock, _wrap_sqlite_errors(self.path):
            is_busy, _, _ = self._sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            self.has_erased_text = bool(is_busy)

    def close(self) -> None:
        with self._lock:
            self._resources.close()

    def _begin_immediate(self) -> None:
        """Retry until other processes release the write lock. Kafka retains the messages."""
        log_interval = Interval(_LOCK_TIMEOUT_SECONDS, initial_delay_seconds=2)
        while True:
            try:
                self._sql.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if not _is_busy(error) or self._should_stop():
                    raise
            if log_interval.reset_if_due():
                log.warning("%s: waiting for another program to release its lock", self.path)


class Database(DatabaseWriter):
    """The database of a running monitor. Creates the file or migrates it if needed."""

    def __init__(
        self,
        path: Path,
        public_statuses: Collection[str] = (),
        should_stop: Callable[[], bool] = lambda: False,
        *,
        after_migration: Callable[[Sql], None] = lambda _: None,
    ) -> None:
        """`after_migration` recomputes the derived data, in the transaction of the migration."""
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)  # It will contain embargoed headlines.
        super().__init__(path, public_statuses, should_stop)
        with _wrap_sqlite_errors(path), self._resources as resources:
            resources.enter_context(closing(_acquire_process_lock(path)))
            with self.write_transaction() as sql:
                if not (version := _read_format_version(sql, path)):
                    create_tables(sql)
                elif version < FORMAT_VERSION:
                    migration.migrate_database(sql, version)
                    after_migration(sql)
                sql.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                sql.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                if get_public_statuses(sql) != list(public_statuses):
                    set_metadata(sql, "public", list(public_statuses))
                    outbox.enqueue_stories_with_status(sql)
            self._resources = resources.pop_all()


@contextmanager
def open_read_only(path: Path, after_migration: Callable[[Sql], None]) -> Iterator[DatabaseReader]:
    """Open `path` while a monitor may be running. For an older format, migrate a temporary copy."""
    version, public_statuses = _read_settings(path)
    if version == FORMAT_VERSION:
        yield DatabaseReader(path, public_statuses)
        return
    with tempfile.TemporaryDirectory() as directory:
        backup_database(path, copy_path := Path(directory, path.name))
        with closing(Database(copy_path, public_statuses, after_migration=after_migration)) as copy:
            yield copy


def open_writer(path: Path) -> DatabaseWriter:
    """Open `path` for writing while a monitor may be running."""
    version, public_statuses = _read_settings(path)
    if version != FORMAT_VERSION:
        raise NewsdeskError(f"{path} has format {version}: start the monitor once to migrate it")
    return DatabaseWriter(path, public_statuses)


def _read_settings(path: Path) -> tuple[int, list[str]]:
    """Return the format version of `path`, and the --public-status values of its monitor."""
    with _open_existing(path) as sql:
        version = _read_format_version(sql, path)
        if version == FORMAT_VERSION:
            return version, get_public_statuses(sql)
        return version, migration.read_public_statuses(sql, version)


def backup_database(path: Path, target: Path) -> None:
    """Write a consistent snapshot of `path` to the single file `target`, with mode 0600."""
    if target.exists() and not target.is_file():
        raise NewsdeskError(f"{target}: the backup target must be a regular file")
    for journal_path in (Path(f"{target}-wal"), Path(f"{target}-journal")):
        if journal_path.exists():
            raise NewsdeskError(f"{target} is in use, or was not closed: {journal_path} exists")
    with _open_existing(path) as sql, tempfile.TemporaryDirectory(dir=target.parent) as directory:
        temporary_path = Path(directory, "backup")
        temporary_path.touch(mode=0o600)
        with closing(sqlite3.connect(temporary_path)) as copy:
            sql.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
        temporary_path.replace(target)


@contextmanager
def _open_existing(path: Path) -> Iterator[Sql]:
    if path.is_file():
        with (
            _wrap_sqlite_errors(path),
            closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)) as sql,
        ):
            if _read_format_version(sql, path):
                yield sql
                return
    raise NewsdeskError(f"{path}: no such database; give the monitor's file as --db")


def _read_format_version(sql: Sql, path: Path) -> int:
    """Return the format version, or 0 for an empty file. Raise if the file is unsupported."""
    application_id, version, table_count = sql.execute(
        """SELECT *, (SELECT count(*) FROM sqlite_schema)
           FROM pragma_application_id, pragma_user_version"""
    ).fetchone()
    if not table_count:
        return 0
    if application_id != APPLICATION_ID:
        raise NewsdeskError(f"{path}: not a database of newsdesk monitor")
    if version > FORMAT_VERSION:
        raise NewsdeskError(
            f"{path}: a newer newsdesk wrote this database (format {version}, and this "
            f"release reads up to {FORMAT_VERSION}); upgrade newsdesk"
        )
    return version


def _acquire_process_lock(path: Path) -> Sql:
    """Lock the file `{path}-lock` until the returned connection closes or the process exits."""
    lock_path = Path(f"{path.resolve()}-lock")
    if not lock_path.exists():
        lock_path.touch(mode=0o600)
    lock_connection = sqlite3.connect(
        lock_path, timeout=1, isolation_level=None, check_same_thread=False
    )
    try:
        lock_connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        lock_connection.close()
        if _is_busy(error):
            raise NewsdeskError(f"{path}: another monitor is running on this file") from None
        raise
    return lock_connection


def _is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY


@contextmanager
def _wrap_sqlite_errors(path: Path) -> Iterator[None]:
    """Re-raise SQLite errors, such as a full disk or corruption, as NewsdeskError with `path`."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise NewsdeskError(f"{path}: {error}") from error
