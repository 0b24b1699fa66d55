"""The items of an Orbax checkpoint: trees of arrays, in a database or as plain files, and JSON."""

import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import partial

from chaosmltrain.saves import roles
from chaosmltrain.saves.formats import ocdbt, zarr
from chaosmltrain.saves.formats.leaves import Leaves, flattened
from chaosmltrain.saves.formats.sources import Files, Source, prefix_of
from chaosmltrain.saves.reading import File, Incomplete, Reader
from chaosmltrain.storage.base import Entry

_MAX_JSON_BYTES = 1_000_000
_MARKS = re.compile(r"(.*/)?(_CHECKPOINT_METADATA|_METADATA|manifest\.ocdbt|\.zarray)")
_DATABASE = re.compile(r"((?:(?!ocdbt\.process_)[^/]+/)*)manifest\.ocdbt")
_JSON_ITEM = re.compile(r"([^/]+)/metadata")


def sources(reader: Reader, found: Files) -> Iterator[Source]:
    if not any(map(_MARKS.fullmatch, found)):
        return
    plain = []
    for name, entry in found.items():
        if (item := _JSON_ITEM.fullmatch(name)) and entry.size <= _MAX_JSON_BYTES:
            yield Source(_prefix(item[1]), (entry,), partial(_json, reader, entry))
        elif item := _DATABASE.fullmatch(name):
            yield Source(_prefix(item[1]), (entry,), partial(_database, reader, found, item[1]))
        elif entry.name in zarr.DESCRIPTIONS and "/" in name:
            plain.append(name)
    arrays = zarr.Arrays(lambda name: File(reader, found[name]) if name in found else None)
    # Each description costs a request, so each is a source, and the budget can stop between them.
    for name in sorted(plain, key=_place_in_queue):
        folder = "/".join(name.split("/")[:-2])
        yield Source(_prefix(folder), (found[name],), partial(_tensors, arrays, [name]))


def _prefix(item: str) -> str:
    return "" if item.strip("/") == "default" else prefix_of(item.strip("/"))


def _name(key: str) -> str:
    """Orbax joins the keys that lead to an array with dots."""
    return key.split("/")[-2].replace(".", "/")


def _place_in_queue(key: str) -> tuple[bool, int]:
    """Counters first. Then by the last keys, which a weight shares with its moments."""
    name = _name(key)
    return not roles.is_counter(name), zlib.crc32("/".join(name.split("/")[-2:]).encode(errors="replace"))


def _json(reader: Reader, entry: Entry) -> Leaves:
    with reader.open(entry) as file:
        yield from flattened(json.loads(file.whole()))


def _database(reader: Reader, found: Files, folder: str) -> Leaves:
    def at(place: ocdbt.Place) -> File:
        # Only what was listed is opened, so no path can lead out of the checkpoint.
        if (entry := found.get(folder + place.path)) is None:
            raise Incomplete(f"the data that {folder}{ocdbt.MANIFEST} lists is gone")
        return File(reader, entry).section(place.start, place.length)

    def opened(key: str) -> zarr.Stream | None:
        if (value := values.get(key)) is None:
            return None
        return io.BytesIO(value) if isinstance(value, bytes) else at(value)

    values = dict(ocdbt.values(File(reader, found[folder + ocdbt.MANIFEST]), at))
    described = (key for key in values if key.rpartition("/")[2] in zarr.DESCRIPTIONS)
    return _tensors(zarr.Arrays(opened), described)


def _tensors(arrays: zarr.Arrays, keys: Iterable[str]) -> Leaves:
    for key in keys:
        try:
            yield _name(key), arrays.tensor(key)
        except RecursionError:
            raise ValueError("an array's description is nested too deeply") from None
