"""Open the SQLite file, run transactions on it, and keep checksummed documents in it.

A file that is not a store, is damaged or has a newer format raises ``ValueError``, and is never
changed. One that is only out of reach raises ``Unavailable``, after which a run goes on unsaved.
"""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dcv.core.options import StorePath
from dcv.store.codec import Packed, pack, unpack

FORMAT = 2
_APPLICATION_ID = int.from_bytes(b"dcv\0")
_BLOB_BYTES = 2**24
_SECONDS_FOR_A_LOCK = 60.0
_UNTOUCHED = "It was left as it is."


class Unavailable(OSError):
    """The file cannot be used just now, as on a full disk."""


class Locked(Unavailable):
    """Another process holds the file."""


class Database:
    """A connection, for one thread at a time. Statements run inside ``reading`` or ``writing``.

    It uses a rollback journal rather than a write-ahead log, which would need memory shared by all
    readers, and after a crash would keep finished transactions in a second file.
    """

    def __init__(self, path: StorePath, *, create: bool = False) -> None:
        self.path = Path(path).expanduser().absolute()
        _check_path(self.path, create)
        with self._translated_errors():
            self._refuse_foreign_file()
            self._connection = _connect(self.path, "mode=rwc" if create else "mode=rw")
            self.execute = self._connection.execute
            self.execute("PRAGMA foreign_keys = ON")
            self.execute("PRAGMA trusted_schema = OFF")

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Open a transaction that sees one state of the file."""
        with self._translated_errors(), self._connection:
            self.execute("BEGIN")
            self._is_empty = not self._has_tables()
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Open a transaction that writes everything or nothing.

        SQLite checks each page that it reads, and a damaged one rolls the transaction back. The
        rest of the file is not checked, since every call would then cost more as the store grew.
        """
        with self._translated_errors(), self._connection:
            self.execute("BEGIN IMMEDIATE")
            if not self._has_tables():
                self._create_tables()
            # Each format only adds to the last, so the number is all that there is to migrate.
            if self.execute("PRAGMA user_version").fetchone()[0] < FORMAT:
                self.execute(f"PRAGMA user_version = {FORMAT}")
            self._is_empty = False
            yield

    def rows(self, sql: str, *values: Any) -> list[Any]:
        """Return the rows of a query. A file that has no tables yet has no rows."""
        return [] if self._is_empty else self.execute(sql, values).fetchall()

    def value(self, sql: str, *values: Any) -> Any:
        """Return the first column of a query's first row, or None."""
        return next((row[0] for row in self.rows(sql, *values)), None)

    def has_row(self, table: str, id: int) -> bool:
        """Return whether a row is still there: another process may drop a run at any time."""
        return bool(self.rows(f"SELECT 1 FROM {table} WHERE id = ?", id))

    def insert(self, table: str, **row: Any) -> Any:
        """Add a row, and return its id."""
        sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        return self.execute(sql, [*row.values()]).lastrowid

    def put(self, value: Any) -> str:
        """Save a value as a document, unless it is there already, and return its address."""
        packed = value if isinstance(value, Packed) else pack(value)
        address, content = address_of(packed), memoryview(packed.content)
        sql = "INSERT OR IGNORE INTO documents (sha256, json) VALUES (?, ?)"
        if self.execute(sql, (address, packed.json)).rowcount:
            for position, start in enumerate(range(0, len(content), _BLOB_BYTES)):
                blob = content[start : start + _BLOB_BYTES]
                self.insert("blobs", document=address, position=position, bytes=blob)
        return address

    def get(self, address: str) -> Any:
        """Read the document at an address, and verify its checksum."""
        text = self.value("SELECT json FROM documents WHERE sha256 = ?", address)
        sql = "SELECT CAST(bytes AS BLOB) FROM blobs WHERE document = ? ORDER BY position"
        packed = Packed(text, bytearray().join(row[0] for row in self.execute(sql, (address,))))
        if not isinstance(text, str) or address_of(packed) != address:
            raise self.damaged("a document is missing or fails its checksum")
        try:
            return unpack(packed)
        except (LookupError, TypeError, ValueError) as error:
            raise self.damaged(f"a document cannot be read: {error!r}") from error

    def shrink(self) -> None:
        """Give free pages back to the disk. If that fails, later runs fill them."""
        with suppress(Unavailable), self._translated_errors():
            self.execute("VACUUM")

    def damaged(self, cause: object) -> ValueError:
        """Return the error to raise for a damaged file."""
        return ValueError(
            f"The run store {self.path} is damaged ({cause}). {_UNTOUCHED} Restore it from a "
            "copy, or name a new file."
        )

    def _refuse_foreign_file(self) -> None:
        """Look at the file read-only first: to open another program's database may change it."""
        with (
            suppress(sqlite3.Error),  # absent, or in mid-write: the first transaction checks it
            closing(_connect(self.path, "mode=ro&immutable=1")) as read_only,
        ):
            if read_only.execute("PRAGMA page_count").fetchone()[0]:
                self._check_identity(read_only)

    def _has_tables(self) -> bool:
        """Return False for a new, empty file and True for a store. Raise for anything else."""
        sql = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        # SQLite takes a file of one byte for an empty one.
        if not any(self.execute(sql).fetchone()) and self.path.stat().st_size != 1:
            return False
        self._check_identity(self._connection)
        return True

    def _check_identity(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise self._not_a_store()
        if (found := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise ValueError(
                f"The run store {self.path} has format {found}, which is newer than this "
                f"release's format {FORMAT}. {_UNTOUCHED} Upgrade dcv to open it."
            )

    def _not_a_store(self) -> ValueError:
        return ValueError(f"{self.path} is not a dcv run store. {_UNTOUCHED} Name another file.")

    def _create_tables(self) -> None:
        # One by one, since executescript would end the transaction.
        for statement in (files("dcv.store") / "schema.sql").read_text("utf-8").split(";"):
            self.execute(statement)
        self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        """Turn SQLite's errors into ``Unavailable``, or into ``ValueError`` for a bad file."""
        try:
            yield
        except sqlite3.IntegrityError as error:
            raise Unavailable(f"A run in use was dropped from the store {self.path}.") from error
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code == sqlite3.SQLITE_NOTADB:
                raise self._not_a_store() from error
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
                raise self.damaged(error) from error
            kind = Locked if code == sqlite3.SQLITE_BUSY else Unavailable
            raise kind(f"The run store {self.path} cannot be used: {error}.") from error


def _check_path(path: Path, create: bool) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory; a run store is a file, such as runs.dcv.")
    if create and not path.parent.is_dir():
        raise FileNotFoundError(f"There is no directory {path.parent} for the run store.")
    if not create and not path.exists():
        raise FileNotFoundError(f"There is no run store at {path}.")


def _connect(path: Path, options: str) -> sqlite3.Connection:
    # Every separator is escaped, since SQLite refuses the host in the usual URI of a network share.
    return sqlite3.connect(
        f"file:{quote(bytes(path), safe='')}?{options}",
        timeout=_SECONDS_FOR_A_LOCK,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )


def address_of(packed: Packed) -> str:
    """Return a document's address: the SHA-256 of its JSON and its arrays."""
    digest = hashlib.sha256(packed.json.encode() + b"\0")
    digest.update(packed.content)
    return digest.hexdigest()
