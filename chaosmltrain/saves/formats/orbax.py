"""Orbax, which commits a step by renaming its folder or, in a bucket, by a marker file inside it."""

import re
from functools import reduce

import google_crc32c

from chaosmltrain.saves import names
from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats.facts import Facts, parts_of_tensors
from chaosmltrain.saves.reading import Incomplete
from chaosmltrain.storage.base import Entry

_MARKER = "commit_success.txt"
_METADATA = "_CHECKPOINT_METADATA"
_TREE_FILES = r"_METADATA|manifest\.ocdbt|ocdbt\.process_\d+|_sharding"
_MANIFEST_MAGIC, _NODE_MAGIC = bytes.fromhex("0cdb3a2a"), bytes.fromhex("0cdb20de")
# In a bucket each costs a request, and an object there is never half written.
_MAX_REMOTE_DATA_FILES = 64


def recognise(folder: Folder) -> bool:
    if folder.has(rf"{_METADATA}|{_MARKER}|{_TREE_FILES}|.*\D\.orbax-checkpoint-tmp.*"):
        return True
    is_a_step = re.search(r"\d$", folder.name) and "default" in folder.children
    return bool(is_a_step and folder.matching(rf"([^/]+/)?({_TREE_FILES})(/.*)?"))


def examine(folder: Folder) -> Facts:
    commit = _commit(folder)
    facts = Facts("orbax", saved_at=commit.modified if commit else None)
    if _METADATA in folder.files:
        items = folder.reader.json(folder.files[_METADATA]).get("item_handlers")
        for item, handler in items.items() if isinstance(items, dict) else ():
            if item not in folder.children and "Checkpoint" in str(handler) and item != "metrics":
                raise Incomplete(f"it lacks {item}")
    if not folder.files.keys() - {_MARKER, _METADATA}:
        raise Incomplete("it holds no data")
    for name, entry in folder.matching(r"([^/]+/)?_METADATA").items():
        item = name.removesuffix("_METADATA")
        with folder.reader.open(entry):
            tree = folder.reader.json(entry)
            facts.holds |= parts_of_tensors(
                item + "/".join(str(key["key"]) for key in leaf["key_metadata"])
                for leaf in tree["tree_metadata"].values()
            )
        if tree.get("use_ocdbt") and facts.holds:
            folder.require(f"{item}manifest.ocdbt")
    _check_databases(folder)
    return facts


def _commit(folder: Folder) -> Entry | None:
    """Older versions mark nothing when they rename, so a missing marker counts only where others are."""
    if _MARKER in folder.files:
        return folder.files[_MARKER]
    metadata = folder.files.get(_METADATA)
    try:
        stamped = metadata is None or folder.reader.json(metadata).get("commit_timestamp_nsecs")
    except Incomplete:
        stamped = False
    marks = folder.matching(f".*/{_MARKER}") or any(_MARKER in other.children for other in folder.earlier())
    if marks or not stamped or folder.matching(r".*\.orbax-checkpoint-tmp.*"):
        raise Incomplete(f"it lacks {_MARKER}", passed_over=True)
    return metadata


def _check_databases(folder: Folder) -> None:
    manifests = folder.matching(r"(.*/)?manifest\.ocdbt")
    data = folder.matching(r"(.*/)?d/[0-9a-f]{32}")
    databases = {name.rpartition("d/")[0] for name in data}
    for database in sorted(databases):
        folder.require(f"{database}manifest.ocdbt")
    # A process may have had nothing to write, but not all of them.
    filled = set(map(names.shape, databases))
    for name in manifests:
        if names.shape(name.removesuffix("manifest.ocdbt")) not in filled:
            raise Incomplete(f"the data that {name} lists is gone")
    if empty := [name for name, entry in data.items() if not entry.size]:
        raise Incomplete(f"{empty[0]} is empty")
    few = not folder.is_remote or folder.reader.full or len(data) <= _MAX_REMOTE_DATA_FILES

    def check(entry: Entry) -> None:
        """A data file may begin with raw values instead of a node, and those have no frame to check."""
        with folder.reader.open(entry) as file:
            is_manifest = entry.name == "manifest.ocdbt"
            if is_manifest and file.head(4) != _MANIFEST_MAGIC:
                raise Incomplete(f"{entry.name} is damaged")
            if is_manifest or _NODE_MAGIC.startswith(file.head(4)):
                length = file.number(4, 8)
                file.require(0, length)
                if is_manifest or folder.reader.full:
                    crc = reduce(google_crc32c.extend, file.chunks(0, length - 4), 0)
                    file.confirm(crc == file.number(length - 4, 4), whole=length == file.size)

    folder.reader.each(check, [*manifests.values(), *(data.values() if few else ())], folder.is_remote)
