"""Keras: an HDF5 file of weights, bare or inside a `.keras` zip. Both are written in place."""

import json
import zipfile

from chaosmltrain.saves.formats.facts import Facts
from chaosmltrain.saves.formats.hdf5 import Hdf5
from chaosmltrain.saves.formats.leaves import Leaves
from chaosmltrain.saves.formats.zips import Archive
from chaosmltrain.saves.reading import File, Incomplete

_WEIGHTS = "model.weights.h5"


def is_keras(archive: Archive) -> bool:
    return {"config.json", "metadata.json"} <= archive.members.keys() or archive.file.name.endswith(".keras")


def examine_zip(archive: Archive) -> Facts:
    # An exception while saving still closes the zip, around whatever it has by then.
    if "config.json" not in archive.members or not any("model.weights" in name for name in archive.members):
        raise Incomplete(f"{archive.file.name} lacks its configuration or its weights")
    json.loads(archive.read("config.json"))
    weights = archive.members.get(_WEIGHTS)
    if weights is None or weights.compress_type != zipfile.ZIP_STORED:
        return Facts("keras", holds={"weights"}, name_counts_steps=False)
    return _describe(Hdf5(archive.file.section(archive.start_of(_WEIGHTS), weights.file_size)), is_model=True)


def examine_hdf5(file: File) -> Facts:
    named_so = any(word in file.name.lower() for word in ("weights", "model"))
    return _describe(Hdf5(file), is_model=named_so)


def _describe(content: Hdf5, is_model: bool) -> Facts:
    facts = Facts("keras", name_counts_steps=False)
    top = content.members(content.root)
    if is_model or top.keys() & {"layers", "vars", "model_weights", "top_level_model_weights"}:
        facts.holds.add("weights")
    variables = content.members(content.members(top.get("optimizer")).get("vars"))
    # An optimizer's first variable counts its iterations; an unused one has only that and its rate.
    facts.step = content.integer(variables.get("0")) or None
    if facts.step or len(variables) > 2 or content.members(top.get("optimizer_weights")):
        facts.holds.add("optimizer")
    return facts


def leaves_of_zip(archive: Archive) -> Leaves:
    return iter(())


def leaves_of_hdf5(file: File) -> Leaves:
    return iter(())
