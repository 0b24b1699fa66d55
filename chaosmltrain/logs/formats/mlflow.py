"""MLflow's file store and its SQLite database, read without MLflow."""

import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from chaosmltrain.activity.errors import Problem
from chaosmltrain.logs import limits, values
from chaosmltrain.logs.file_rows import Array, FileRows
from chaosmltrain.logs.names import Wanted
from chaosmltrain.storage.base import Entry, Store

SQLITE_MAGIC = b"SQLite format 3\0"
_METRIC_PATH = re.compile(r"(.*\b[0-9a-f]{32})/metrics/(.+)")
_METRIC_LINE = re.compile(rb"(?m)^(\d{1,13}) (\S+)(?: (-?\d{1,15}))?(?: .*)?\r?$")
_ROWS_AT_ONCE = 100_000
_BUSY_SECONDS = 10


def run_and_metric(path: str) -> tuple[str, str] | None:
    """The run's folder and the metric's name, if this is a file of the file store."""
    found = _METRIC_PATH.fullmatch(path)
    return (found[1], found[2]) if found else None


def _keep(file_rows: FileRows, name: str, wanted: Wanted, format: str, rows: Array) -> None:
    """Each row is milliseconds, value and step."""
    milliseconds, value, step = rows[np.isfinite(rows[:, [0, 2]]).all(axis=1)].T
    # Names are stored apart, so only the time, then the step, says which learning rate goes with which loss.
    place = (milliseconds.astype(np.int64) << 20) + step.astype(np.int64) % (1 << 20)
    for series in file_rows.homes(name, wanted, format):
        series.append({"place": place, "counter": step, "value": value, "time": milliseconds / 1000})


class MetricFile:
    def __init__(self, file_rows: FileRows, wanted: Wanted, name: str) -> None:
        self._file_rows, self._wanted, self._name = file_rows, wanted, name
        self._unfinished = b""
        self._is_used = bool(file_rows.homes(name, wanted, "mlflow"))

    def feed(self, data: bytes) -> bool:
        if self._is_used:
            lines, _, self._unfinished = (self._unfinished + data).rpartition(b"\n")
            self._unfinished = self._unfinished.rpartition(b"\0")[2][: limits.TEXT_LINE_CHARACTERS]
            rows = [
                (int(time), value, int(step or 0))
                for time, text, step in _METRIC_LINE.findall(lines)
                if (value := values.number(text.decode(errors="replace"))) is not None
            ]
            _keep(self._file_rows, self._name, self._wanted, "mlflow", np.array(rows, float).reshape(-1, 3))
        return True

    def finish(self, at_rest: bool) -> None:
        """MLflow ends every line."""


class Database:
    """The rows of each run. They are only ever added, so a poll asks for those past the last one seen."""

    def __init__(self, path: str, wanted: Wanted) -> None:
        self.all_rows: dict[str, FileRows] = {}
        self._path, self._wanted = path, wanted
        self._last: tuple[Any, ...] | None = None

    def update(self, store: Store, entry: Entry) -> bool:
        """False if the rows that were read are no longer there."""
        try:
            with _local_copy(store, entry) as path, closing(_connect(path)) as database:
                return self._read(database)
        except (sqlite3.Error, TypeError, ValueError) as error:
            raise Problem(f"Cannot read {self._path} as an MLflow database: {error}.") from None

    def _read(self, database: sqlite3.Connection) -> bool:
        columns = {row[1] for row in database.execute("PRAGMA table_info(metrics)")}
        if "run_uuid" not in columns:
            return True  # Some other program's database, or one that MLflow is still setting up.
        rows = database.execute(
            "SELECT rowid, run_uuid, key, timestamp, CASE WHEN is_nan THEN NULL ELSE value END, step "
            "FROM metrics WHERE rowid >= ? AND +run_uuid IN "
            "(SELECT run_uuid FROM runs WHERE lifecycle_stage != 'deleted') ORDER BY rowid",
            [self._last[0] if self._last else 0],
        )
        if self._last and rows.fetchone() != self._last:
            return False
        while batch := rows.fetchmany(_ROWS_AT_ONCE):
            self._last = batch[-1]
            batch.sort(key=lambda row: (row[1], row[2], row[3], row[5]))
            for (run, name), group in groupby(batch, lambda row: row[1:3]):
                file_rows = self.all_rows.setdefault(run, FileRows(f"{self._path}#{run}"))
                numbers = np.array([row[3:] for row in group], float)
                _keep(file_rows, str(name), self._wanted, "mlflow_sqlite", numbers)
        return True


def _connect(path: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True, timeout=_BUSY_SECONDS)


@contextmanager
def _local_copy(store: Store, entry: Entry) -> Iterator[str]:
    if "://" not in entry.path:
        yield entry.path
        return
    if entry.size > limits.DATABASE_DOWNLOAD_BYTES:
        limit = limits.DATABASE_DOWNLOAD_BYTES >> 20
        raise Problem(f"{entry.path} is beyond the limit of {limit} MiB for a database in a bucket.")
    with tempfile.TemporaryDirectory() as folder:
        with open(copy := f"{folder}/mlflow.db", "wb") as file:
            for start in range(0, entry.size, 16 * limits.MIB):
                file.write(store.read(entry.path, start, 16 * limits.MIB))
        yield copy
