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

from chaosmltrain.activity.messages import Problem
from chaosmltrain.logs import limits, values
from chaosmltrain.logs.query import LogQuery
from chaosmltrain.logs.recording import Array, Parser, Recording
from chaosmltrain.storage.base import Entry, Store

SQLITE_MAGIC = b"SQLite format 3\0"
_METRIC_PATH = re.compile(r"(.*\b[0-9a-f]{32})/metrics/(.+)")
_METRIC_LINE = re.compile(rb"(?m)^(\d{1,13}) (\S+)(?: (-?\d{1,15}))?(?: .*)?\r?$")
_ROWS_AT_ONCE = 100_000
_BUSY_SECONDS = 10


def run_of(path: str) -> str | None:
    """The run's folder, if this is a metric's file in the file store."""
    return found[1] if (found := _METRIC_PATH.fullmatch(path)) else None


def _keep(recording: Recording, name: str, format: str, rows: Array) -> None:
    """Each row is milliseconds, value and step."""
    milliseconds, value, step = rows[np.isfinite(rows[:, [0, 2]]).all(axis=1)].T
    # Names are stored apart, so only the time, then the step, says which learning rate goes with which loss.
    place = (milliseconds.astype(np.int64) << 20) + step.astype(np.int64) % (1 << 20)
    for series in recording.homes(name, format):
        series.append({"place": place, "counter": step, "value": value, "time": milliseconds / 1000})


class MetricFile(Parser):
    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self._name, self._unfinished = _METRIC_PATH.sub(r"\2", recording.path), b""
        self._is_used = bool(recording.homes(self._name, "mlflow"))

    def feed(self, data: bytes) -> bool:
        if self._is_used:
            lines, _, self._unfinished = (self._unfinished + data).rpartition(b"\n")
            self._unfinished = self._unfinished.rpartition(b"\0")[2][: limits.TEXT_LINE_CHARACTERS]
            rows = [
                (int(time), value, int(step or 0))
                for time, text, step in _METRIC_LINE.findall(lines)
                if (value := values.number(text.decode(errors="replace"))) is not None
            ]
            _keep(self._recording, self._name, "mlflow", np.array(rows, float).reshape(-1, 3))
        return True


class Database:
    """The rows of each run. They are only ever added, so a poll asks for those past the last one seen."""

    def __init__(self, path: str, query: LogQuery) -> None:
        self.recordings: dict[str, Recording] = {}
        self._path, self._query = path, query
        self._last: tuple[Any, ...] | None = None

    def update(self, store: Store, entry: Entry) -> bool:
        """False if the rows that were read are no longer there."""
        try:
            with _local_copy(store, entry) as path:
                uri = f"{Path(path).absolute().as_uri()}?mode=ro"
                with closing(sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS)) as database:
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
                recording = self.recordings.setdefault(run, Recording(f"{self._path}#{run}", self._query))
                numbers = np.array([row[3:] for row in group], float)
                _keep(recording, str(name), "mlflow_sqlite", numbers)
        return True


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
