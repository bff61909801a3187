"""The little that MLflow's interfaces cannot do in a store that is a database."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sql

from rlrun.tracking.address import Address

_CREATION_LOCK = 0x726C72756E  # any number that no other program uses
_COLUMNS = ("run_uuid", "key", "value", "timestamp", "step", "is_nan")
_POINTS, _LATEST = (
    sql.table(name, *map(sql.column, _COLUMNS)) for name in ("metrics", "latest_metrics")
)


def connect(address: Address) -> sql.Connection:
    """Fails at once and with the true cause, where MLflow would retry for minutes."""
    return sql.create_engine(address.uri, poolclass=sql.NullPool).connect()


@contextmanager
def one_at_a_time(address: Address) -> Iterator[None]:
    """MLflow creates its tables as it first connects, and processes that do so together crash."""
    with connect(address).execution_options(isolation_level="AUTOCOMMIT") as connection:
        take_lock = sql.select(sql.func.pg_try_advisory_lock(_CREATION_LOCK))
        while connection.dialect.name == "postgresql" and not connection.scalar(take_lock):
            time.sleep(0.1)
        yield


def delete_points(address: Address, run_id: str, places: Sequence[tuple[str, int]]) -> None:
    """`places` are keys with steps."""
    with connect(address) as connection, connection.begin():
        for key in {key for key, _ in places}:
            points, latest = (
                (x.c.run_uuid == run_id) & (x.c.key == key) for x in (_POINTS, _LATEST)
            )
            steps = [{"at": step} for other, step in places if other == key]
            connection.execute(
                _POINTS.delete().where(points, _POINTS.c.step == sql.bindparam("at")), steps
            )
            last = _POINTS.select().where(points).order_by(_POINTS.c.step.desc()).limit(1)
            connection.execute(_LATEST.delete().where(latest))
            connection.execute(_LATEST.insert().from_select(_COLUMNS, last))
