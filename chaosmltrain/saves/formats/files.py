"""One file, judged by its content whatever it is called."""

import json
import re
from copy import deepcopy
from dataclasses import replace

from chaosmltrain.saves import names
from chaosmltrain.saves.formats import boosted, hdf5, keras, nemo, npy, pickled, safetensors, torch_save, zips
from chaosmltrain.saves.formats.facts import Facts
from chaosmltrain.saves.formats.leaves import Leaves, Unreadable, flattened
from chaosmltrain.saves.formats.pickles import MAX_OUTLINED_BYTES, Outline
from chaosmltrain.saves.reading import File, Incomplete, Reader
from chaosmltrain.storage.base import Entry

# A file with one of these suffixes is damaged if its content is not of a known format.
_FORMAT_BY_SUFFIX = {
    **dict.fromkeys((".pt", ".pth", ".pth.tar", ".pt.tar", ".ckpt"), "torch"),
    **dict.fromkeys((".keras", ".h5", ".hdf5"), "keras"),
    ".safetensors": "safetensors",
    ".nemo": "nemo",
    ".ubj": "xgboost",
}
# These may be checkpoints, or anything else.
_OPEN_SUFFIX = re.compile(r".*\.(bin|pkl|pickle|tar|zip|npz|chkpt|pyth|checkpoint)")
_TORCH_BIN = re.compile(r"(pytorch_model|adapter_model|optimizer|scheduler|training_args).*\.bin")
_BOOSTED = re.compile(rf"(model|booster|xgb|lgb|lightgbm)[a-z]*[-_\d]*{boosted.SUFFIX}")
_MAX_NOTE_BYTES = 1_000_000
_NO_STATE = re.compile(r"index\.json|token|vocab|config")
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]")


def format_by_suffix(name: str) -> str | None:
    final = names.parse(name).final.lower()
    return next((kind for suffix, kind in _FORMAT_BY_SUFFIX.items() if final.endswith(suffix)), None)


def may_hold_state(name: str) -> bool:
    return bool(format_by_suffix(name) or _OPEN_SUFFIX.fullmatch(name.lower()))


def is_examined(name: str) -> bool:
    """Within a checkpoint. Some names say too little to make a checkpoint of a file on its own."""
    return may_hold_state(name) or bool(_BOOSTED.fullmatch(name))


def may_hold_values(entry: Entry) -> bool:
    is_note = entry.name.endswith(".json") and entry.size <= _MAX_NOTE_BYTES
    return (
        is_examined(entry.name)
        or entry.name.endswith(".npy")
        or (is_note and not _NO_STATE.search(entry.name))
    )


def leaves(reader: Reader, entry: Entry) -> Leaves:
    """Nothing, if its format is unknown."""
    with reader.open(entry) as file:
        if file.head(4) == zips.MAGIC:
            archive = zips.Archive(file)
            if member := torch_save.pickle_member(archive):
                yield from torch_save.leaves_of_zip(archive, member)
            elif keras.is_keras(archive):
                yield from keras.leaves_of_zip(archive)
            elif npy.is_npz(archive):
                yield from npy.leaves_of_zip(archive)
        elif file.head(6) == npy.MAGIC:
            yield from npy.leaves(file)
        elif kind := boosted.format_of(file):
            yield from boosted.leaves(file, kind)
        elif file.head(8) == hdf5.MAGIC:
            yield from keras.leaves_of_hdf5(file)
        elif file.head(32).find(torch_save.LEGACY_MAGIC) > 0:
            yield from torch_save.leaves_of_legacy(file)
        elif safetensors.begins_as_safetensors(file):
            yield from safetensors.leaves(file)
        elif entry.name.endswith(".json") and file.size <= _MAX_NOTE_BYTES:
            yield from flattened(json.loads(file.whole()))
        elif _PICKLE_START.match(file.head(2)):
            if file.size > MAX_OUTLINED_BYTES:
                raise Unreadable(f"the pickle {file.name} is over {MAX_OUTLINED_BYTES:,} bytes long")
            yield from pickled.leaves(Outline(file.whole()).root, pickled.elsewhere)


def examine(reader: Reader, entry: Entry, describe: bool = True) -> Facts | None:
    """None if its format is unknown. Without `describe`, no more is read than shows that it is whole."""
    key = (entry.path, entry.version, describe)
    if reader.full or key not in reader.memory:
        with reader.open(entry) as file:
            reader.memory[key] = _examine(file, describe or reader.full)
    facts: Facts | None = deepcopy(reader.memory[key])
    return facts


def _examine(file: File, describe: bool) -> Facts | None:
    expected = format_by_suffix(file.name)
    if not file.size and may_hold_state(file.name):
        raise Incomplete(f"{file.name} is empty")
    # The end comes first, since that alone settles it for most shards.
    if (expected == "torch" and zips.ends_as_zip(file)) or file.head(4) == zips.MAGIC:
        return _examine_zip(zips.Archive(file), describe)
    if file.head(6) == npy.MAGIC:
        return npy.examine(file)
    if kind := boosted.format_of(file):
        return boosted.examine(file, kind)
    if file.head(32).find(torch_save.LEGACY_MAGIC) > 0:
        return torch_save.examine_legacy(file)
    if file.head(8) == hdf5.MAGIC:
        return keras.examine_hdf5(file)
    if expected == "safetensors" or safetensors.begins_as_safetensors(file):
        return safetensors.examine(file)
    if nemo.begins_as_tar(file):
        return nemo.examine_tar(file)
    if may_hold_state(file.name) and _PICKLE_START.match(file.head(2)):
        return _examine_pickle(file)
    if expected == "nemo" and file.head(2) == b"\x1f\x8b":
        return None  # Early versions compressed their exports.
    if expected or _TORCH_BIN.fullmatch(file.name) or file.name.endswith(".npy"):
        raise Incomplete(f"{file.name} does not begin as a checkpoint does")
    return None


def _examine_zip(archive: zips.Archive, describe: bool) -> Facts:
    if archive.file.reader.full:
        archive.verify()
    if member := torch_save.pickle_member(archive):
        return torch_save.examine_zip(archive, member) if describe else Facts("torch")
    if keras.is_keras(archive):
        return keras.examine_zip(archive)
    if npy.is_npz(archive):
        return npy.examine_zip(archive) if describe else Facts("numpy")
    if format_by_suffix(archive.file.name) == "torch" and any("/data/" in name for name in archive.members):
        raise Incomplete(f"{archive.file.name} lacks data.pkl")
    return Facts("zip")


def _examine_pickle(file: File) -> Facts | None:
    """None if its opcodes cannot be walked to the end: it is too long, or has raw arrays between them."""
    if file.tail(1) != b".":
        raise Incomplete(f"{file.name} is cut off")
    if file.size > MAX_OUTLINED_BYTES:
        return None
    try:
        content = Outline(file.whole())
    except ValueError:
        return None
    is_all = content.length == file.size
    return replace(torch_save.describe(content.root), format="pickle") if is_all else None
