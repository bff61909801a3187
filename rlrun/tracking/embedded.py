"""The SQLite store: built safely under competition, and still whole after it is moved."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from filelock import FileLock

from rlrun.tracking.address import Address
from rlrun.tracking.names import FOLDER_TAG

_HOME_TAG = "rlrun.home"  # on the default experiment: where the database was when last opened


def exists(database: Path) -> bool:
    return database.is_file() and database.stat().st_size > 0


def artifact_root(database: Path) -> Path:
    return database.with_name(f"{database.stem}-artifacts")


def build(database: Path) -> None:
    """Create the store unless it is there. Other processes see all of it or nothing."""
    if exists(database):
        return
    # Not at the top, so that `rlrun ui` can start its server before it imports MLflow.
    from mlflow.entities import ExperimentTag
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(database.with_name(f".{database.name}.lock")):
        if exists(database):
            return
        with tempfile.TemporaryDirectory(dir=database.parent, prefix=".new-store-") as scratch:
            draft = Path(scratch, "draft.db")
            store = SqlAlchemyStore(Address.of_file(draft).uri, artifact_root(database).as_uri())
            store.set_experiment_tag("0", ExperimentTag(_HOME_TAG, database.as_uri()))
            store.engine.dispose()
            with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
                connection.execute("PRAGMA journal_mode=WAL")  # or an open UI fails the writers
            for suffix in ("-wal", "-shm"):  # a deleted store's journal would corrupt this one
                Path(f"{database}{suffix}").unlink(missing_ok=True)
            draft.replace(database)


def follow_move(database: Path) -> None:
    """MLflow keeps absolute paths: rewrite those that moved with the database.

    Also raises at once on a damaged file, which MLflow would retry for minutes.
    """
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        if not connection.execute(
            "SELECT 1 FROM sqlite_master WHERE name = 'experiment_tags'"
        ).fetchone():
            raise sqlite3.DatabaseError("it is not an MLflow database")
        home = connection.execute(
            "SELECT value FROM experiment_tags WHERE key = ?", (_HOME_TAG,)
        ).fetchone()
        if home is None or home[0] == database.as_uri():
            return
        former = Path(url2pathname(urlsplit(home[0]).path))
        if artifact_root(former).exists() and not artifact_root(database).exists():
            return  # only the database moved
        roots = artifact_root(former).as_uri() + "/", artifact_root(database).as_uri() + "/"
        parents = f"{former.parent}{os.sep}", f"{database.parent}{os.sep}"
        for table, column, rows, (old, new) in (
            ("experiments", "artifact_location", "1", roots),
            ("runs", "artifact_uri", "1", roots),
            ("logged_models", "artifact_location", "1", roots),
            ("tags", "value", f"key = '{FOLDER_TAG}'", parents),
        ):
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE {rows} AND instr({column}, :old) = 1 AND :home = "
                "(SELECT value FROM experiment_tags WHERE key = :tag)",  # not if another just did
                {"old": old, "new": new, "home": home[0], "tag": _HOME_TAG},
            )
        connection.execute(
            "UPDATE experiment_tags SET value = ? WHERE key = ?", (database.as_uri(), _HOME_TAG)
        )
