"""PyTorch distributed checkpoint: each rank's `.distcp` files, then `.metadata`, which says what is where."""

import re
from collections import defaultdict

from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import zips
from chaosmltrain.saves.formats.facts import Facts, parts_of_tensors
from chaosmltrain.saves.formats.pickles import MAX_OUTLINED_BYTES, Outline
from chaosmltrain.saves.reading import MAX_HEADER_BYTES, File, Incomplete
from chaosmltrain.storage.base import Entry

MEMBER = r"[^/]*\.distcp|(__\d+)?\.metadata(\.tmp)?"


def examine(folder: Folder, prefix: str) -> Facts:
    """`prefix` is empty, or the subfolder with its slash."""
    inside = {name.removeprefix(prefix) for name in folder.files if name.startswith(prefix)}
    shards = sorted(name for name in inside if name.endswith(".distcp") and "/" not in name)
    lists = [".metadata"]
    if ".metadata" not in inside and any(name.endswith(".metadata") for name in inside):
        # Saved without collectives: each rank lists its own.
        lists = sorted({f"__{name.split('_')[2]}.metadata" for name in shards if name.startswith("__")})
    entries = [folder.require(prefix + name) for name in lists or [".metadata"]]
    facts = Facts("dcp", saved_at=max(entry.modified for entry in entries))
    for entry in entries:
        facts.holds |= _check_list(folder, prefix, entry)
    return facts


def _check_list(folder: Folder, prefix: str, entry: Entry) -> set[str]:
    reader, key = folder.reader, (entry.path, entry.version, folder.reader.full)
    if key not in reader.memory:
        with reader.open(entry) as file:
            reader.memory[key] = _read_list(file)
    spans, parts = reader.memory[key]
    if spans is None:
        _require_every_rank(folder, prefix)
    for name, items in (spans or {}).items():
        with reader.open(folder.require(prefix + name)) as file:
            file.require(*max(items, key=sum))
            for offset, length in sorted(items) if reader.full and name.endswith(".distcp") else ():
                _verify_item(file, offset, length)
    return set(parts)


def _read_list(file: File) -> tuple[dict[str, list[tuple[int, int]]] | None, set[str]]:
    """The offset and length of each file's items, unless that takes too long, and the parts they make up."""
    if file.size > (MAX_HEADER_BYTES if file.reader.full else MAX_OUTLINED_BYTES):
        if file.tail(2) != b"b.":  # The opcodes that finish an object, and a pickle.
            raise Incomplete(f"{file.name} is cut off")
        return None, {"weights"}
    metadata, spans = Outline(file.whole()).root.fields, defaultdict(list)
    for place in (node.fields for node in metadata["storage_data"].fields.values()):
        spans[str(place["relative_path"])].append((int(place["offset"]), int(place["length"])))
    return spans, parts_of_tensors(map(str, metadata["state_dict_metadata"].fields))


def _require_every_rank(folder: Folder, prefix: str) -> None:
    shards = folder.matching(re.escape(prefix) + r"__\d+_\d+\.distcp").values()
    ranks = {int(entry.name.split("_")[2]) for entry in shards}
    if not ranks or len(ranks) <= max(ranks):
        raise Incomplete("it lacks the files of a rank")


def _verify_item(file: File, offset: int, length: int) -> None:
    """Each item is a `torch.save` of its own, unless an extension has compressed it."""
    item = file.section(offset, length)
    if item.head(len(zips.MAGIC)) == zips.MAGIC or zips.ends_as_zip(item):
        zips.Archive(item).verify()
