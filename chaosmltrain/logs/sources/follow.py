"""Follow one file: tell its format by its first bytes, read what is new, and notice when it is replaced."""

import re
from typing import Protocol

import webencodings

from chaosmltrain.activity.errors import Problem
from chaosmltrain.logs import limits
from chaosmltrain.logs.file_rows import FileRows
from chaosmltrain.logs.formats import mlflow, tensorboard
from chaosmltrain.logs.formats.documents import Document
from chaosmltrain.logs.formats.lines import Lines
from chaosmltrain.logs.names import Wanted
from chaosmltrain.logs.query import LogQuery
from chaosmltrain.logs.sources.gunzip import GZIP_MAGIC, Gunzip
from chaosmltrain.storage.base import Entry, Store

_PIECE_BYTES = limits.MIB
_REMOTE_READ_BYTES = 16 * limits.MIB
_HEAD_BYTES = 2048
_OVERLAP_BYTES = 512
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive",
    b"\x89HDF": "an HDF5 file",
    b"PAR1": "a Parquet file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b":W&B": "a Weights & Biases run file",
}
_DOCUMENT = re.compile(r'\s*(?:\{\s*\n|\[\s*\{|\{\s*"[^"]*":\s*\[[^\n]*\n?$)')
_NUL_PADDED = re.compile(r"[\0\ufffd]{0,8}(?:[^\0-\x08]{1,2}\0{1,3}){8}")
_TRAINER_STATE = re.compile(r'\s*\{[^{]*"log_history"')


class Parser(Protocol):
    def feed(self, data: bytes) -> bool:
        """Take the next bytes. False asks for the file to be read again from its start."""

    def finish(self, at_rest: bool) -> None:
        """The end of the file, for now. `at_rest` if no drill expects it to grow."""


class LogFile:
    def __init__(self, entry: Entry, source: LogQuery) -> None:
        self.entry = entry
        self._source, self._wanted = source, Wanted(source.metric)
        self._version: str | None = None
        self._start_over()

    def _start_over(self) -> None:
        self.head = b""
        self._file_rows = FileRows(self.entry.path)
        self._offset, self._tail = 0, b""
        self._kind: tuple[str, str] | None = None
        self._parser: Parser | None = None
        self._gunzip: Gunzip | None = None
        self._database: mlflow.Database | None = None

    @property
    def all_rows(self) -> list[FileRows]:
        return list(self._database.all_rows.values()) if self._database else [self._file_rows]

    def update(self, store: Store, entry: Entry, at_rest: bool) -> bool:
        """Read what is new. False if the file is no longer the one that was read."""
        # A local database can change in its write-ahead log alone.
        if entry.version == self._version and not (self._database and "://" not in entry.path):
            return True
        self.entry = entry
        if not self._database and not self._read(store, at_rest):
            return False
        if self._database and not self._database.update(store, entry):
            return False
        self._version = entry.version
        return True

    def _read(self, store: Store, at_rest: bool) -> bool:
        if self.entry.size < self._offset:
            return False
        most = _REMOTE_READ_BYTES if "://" in self.entry.path else _PIECE_BYTES
        while True:
            start = self._offset - len(self._tail)
            data = store.read(self.entry.path, start, min(most, self.entry.size - start))
            if not data.startswith(self._tail):
                return False
            new = data[len(self._tail) :]
            try:
                accepted = self._feed(new)
            except Problem:
                self._start_over()  # Part of the bytes was taken, so the next poll could not go on from here.
                raise
            if not accepted:
                self._start_over()
                continue
            self._offset, self._tail = start + len(data), data[-_OVERLAP_BYTES:]
            if not new or self._offset >= self.entry.size or (self._kind and not self._parser):
                break
        if self._parser:
            self._parser.finish(at_rest)
        return True

    def _feed(self, data: bytes) -> bool:
        if self._offset == 0 and data.startswith(GZIP_MAGIC):
            self._gunzip = Gunzip(self.entry.path)
        elif not self._gunzip and (self.head + data[:2]).startswith(GZIP_MAGIC):
            return False
        pieces = (data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))
        for piece in self._gunzip.unpack(data) if self._gunzip else pieces:
            if len(self.head) < _HEAD_BYTES:
                self.head += piece[: _HEAD_BYTES - len(self.head)]
                kind = self._recognise()
                if self._kind is None:
                    self._kind, self._parser = kind, self._open(*kind)
                elif kind != self._kind:
                    return False
            if self._parser and not self._parser.feed(piece):
                return False
        return True

    def _recognise(self) -> tuple[str, str]:
        name = self.entry.name.lower().removesuffix(".gz")
        if tensorboard.is_header(self.head) or "tfevents" in name:
            return "events", ""
        if self.head.startswith(mlflow.SQLITE_MAGIC):
            return "database", ""
        if found := mlflow.run_and_metric(self.entry.path):
            return "metric", found[1]
        for magic, what in _OTHER_FILES.items():
            if self.head.startswith(magic):
                return "other", what
        text, _ = webencodings.decode(self.head, "utf-8")
        if _NUL_PADDED.match(text):
            # Passed over like the files above, it could hide an attempt.
            raise Problem(
                f"{self.entry.path} has NULs between its characters, as UTF-32 has, and UTF-16 without a "
                "byte-order mark: save it as UTF-8."
            )
        is_document = _TRAINER_STATE.match(text) or (
            name.endswith((".json", ".jsonl")) and (_DOCUMENT.match(text) or '"log_history"' in text)
        )
        return "document" if is_document and not self._source.pattern else "lines", ""

    def _open(self, kind: str, detail: str) -> Parser | None:
        if kind == "events":
            return tensorboard.EventFile(self._file_rows, self._wanted)
        if kind == "metric":
            return mlflow.MetricFile(self._file_rows, self._wanted, detail)
        if kind == "document":
            return Document(self._file_rows, self._wanted)
        if kind == "lines":
            return Lines(self._file_rows, self._wanted, self._source.pattern)
        if kind == "database":
            self._database = mlflow.Database(self.entry.path, self._wanted)
        else:
            self._file_rows.flaw = f"{self.entry.path} is {detail}, which cannot be read as a log"
        return None
