"""TensorBoard event files.

A trainer writes the same few events over and over, differing only in time, step and value. So one event of
each kind is parsed, and all that look like it are decoded together as the rows of a matrix.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

import google_crc32c
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chaosmltrain.activity.messages import Problem
from chaosmltrain.logs import limits
from chaosmltrain.logs.formats import events
from chaosmltrain.logs.recording import Array, Parser, Recording, Series
from chaosmltrain.storage.protobuf import CRC_MASK_DELTA, masked_crc

_HEADER, _TRAILER = 12, 4
_POSSIBLE_HEADER = re.compile(rb"(?s)(?=(?!\0{4}).{4}\0{4}.{4}\x09)")
_HEADERS_KEPT = 100_000


def is_header(data: bytes) -> bool:
    return len(data) >= _HEADER and masked_crc([data[:8]]) == int.from_bytes(data[8:_HEADER], "little")


class EventFile(Parser):
    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self._unfinished = b""
        self._offset = 0
        # The whole size of a record by its header, for headers whose checksum is right.
        self._sizes: dict[bytes, int] = {}

    def feed(self, data: bytes) -> bool:
        """A partial last record is normal, and waits for its rest."""
        data = self._unfinished + data
        starts, end = self._find_records(data)
        if starts:
            self._decode(np.frombuffer(data, np.uint8), np.array(starts))
        self._unfinished, self._offset = data[end:], self._offset + end
        return True

    def _find_records(self, data: bytes) -> tuple[list[int], int]:
        starts: list[int] = []
        position, sizes, add = 0, self._sizes, starts.append
        while True:
            try:
                while True:
                    size = sizes[data[position : position + _HEADER]]
                    add(position)
                    position += size
            except KeyError:
                header = data[position : position + _HEADER]
            if position > len(data):
                return starts[:-1], starts[-1]
            if len(header) < _HEADER:
                return starts, position
            if is_header(header):
                self._learn(header)
                continue
            self._note_damage(position)
            if not (following := _POSSIBLE_HEADER.search(data, position + 1)):
                return starts, max(position, len(data) - _HEADER)
            position = following.start()

    def _learn(self, header: bytes) -> None:
        length = int.from_bytes(header[:8], "little")
        if length > limits.RECORD_BYTES:
            raise Problem(
                f"{self._recording.path} claims a record of {length:,} bytes, "
                f"beyond the limit of {limits.RECORD_BYTES >> 20} MiB."
            )
        if len(self._sizes) > _HEADERS_KEPT:
            self._sizes.clear()
        self._sizes[header] = _HEADER + length + _TRAILER

    def _note_damage(self, position: int) -> None:
        flaw = f"{self._recording.path} fails its checksum at byte {self._offset + position:,}"
        self._recording.flaw = self._recording.flaw or flaw

    def _decode(self, data: Array, starts: Array) -> None:
        lengths = sliding_window_view(data, 4)[starts].view("<u4")[:, 0]
        order = np.argsort(lengths, kind="stable")
        found: defaultdict[Series, list[dict[str, Array]]] = defaultdict(list)
        for group in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
            records = sliding_window_view(data, int(lengths[group[0]]) + _TRAILER)[starts[group] + _HEADER]
            for series, rows in self._scalars(records, starts[group]):
                found[series].append(rows)
        for series, parts in found.items():
            rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            in_order = np.argsort(rows["place"], kind="stable")
            series.append({name: column[in_order] for name, column in rows.items()})

    def _scalars(self, records: Array, starts: Array) -> Iterator[tuple[Series, dict[str, Array]]]:
        """Of records that have one length."""
        left = np.ones(len(records), bool)
        while left[first := int(left.argmax())]:
            event = records[first, :-_TRAILER].tobytes()
            left[first] = False
            try:
                if masked_crc([event]) != int.from_bytes(records[first, -_TRAILER:].tobytes(), "little"):
                    raise ValueError("wrong checksum")
                outline = events.outline(event)
            except ValueError:
                self._note_damage(int(starts[first]))
                continue
            alike = _alike(records, first, np.flatnonzero(left), np.frombuffer(outline.mask, np.uint8))
            left[alike] = False
            homes = [
                (series, offset, dtype)
                for tag, offset, dtype in outline.scalars
                for series in self._recording.homes(tag, "tensorboard")
            ]
            if homes:
                if not (sound := _sound(records[alike])).all():
                    self._note_damage(int(starts[alike[sound.argmin()]]))
                rows, places = records[alike[sound]], starts[alike[sound]] + self._offset
                shared = {"place": places, "counter": _steps(rows, outline.step)}
                shared["time"] = _column(rows, outline.time, "<f8")
                for series, offset, dtype in homes:
                    yield series, {**shared, "value": _column(rows, offset, dtype)}


def _alike(records: Array, first: int, others: Array, mask: Array) -> Array:
    """`first`, and those of `others` that agree with it under the mask."""
    fixed = np.flatnonzero(mask)
    # A few bytes from the tag rule out most other kinds, before whole records are compared.
    for column in fixed[:: -max(1, len(fixed) // 4)]:
        others = others[(records[others, column] ^ records[first, column]) & mask[column] == 0]
    differences = (records[others, :-_TRAILER] ^ records[first, :-_TRAILER]) & mask
    return np.append(first, others[~differences.any(axis=1)] if differences.any() else others)


def _sound(records: Array) -> Array:
    """Which records match their checksums, given that the first does.

    Data followed by its own CRC always leaves the same remainder. So sound records, joined, have the same CRC
    as as many copies of the first, and two calls check them all.
    """
    rotated = records[:, -_TRAILER:].copy().view("<u4") - np.uint32(CRC_MASK_DELTA)
    records[:, -_TRAILER:] = (rotated << 15 | rotated >> 17).view(np.uint8)
    model = records[0].tobytes()
    if google_crc32c.value(records.tobytes()) == google_crc32c.value(model * len(records)):
        return np.ones(len(records), bool)
    remainder = google_crc32c.value(model)
    return np.array([google_crc32c.value(record.tobytes()) == remainder for record in records])


def _column(records: Array, offset: int | None, dtype: str) -> Array:
    if offset is None:
        return np.full(len(records), np.nan)
    with np.errstate(invalid="ignore"):
        return records[:, offset : offset + np.dtype(dtype).itemsize].copy().view(dtype)[:, 0].astype(float)


def _steps(records: Array, span: range) -> Array:
    steps = np.zeros(len(records), np.int64)
    for shift, column in enumerate(span):
        steps |= (records[:, column] & 0x7F).astype(np.int64) << 7 * shift
    return steps.astype(float)
