"""Keras: an HDF5 file of weights, bare or inside a `.keras` zip. Both are written in place."""

import json
import zipfile

from chaosmltrain.saves import roles
from chaosmltrain.saves.formats import keras_optimizers
from chaosmltrain.saves.formats.facts import Facts
from chaosmltrain.saves.formats.hdf5 import Hdf5
from chaosmltrain.saves.formats.leaves import Leaves, Tensor, Unreadable, joined
from chaosmltrain.saves.formats.zips import Archive
from chaosmltrain.saves.reading import File, Incomplete
from chaosmltrain.storage.base import Store

_WEIGHTS = "model.weights.h5"
_MAX_CONFIG_BYTES = 5_000_000
_SHARE_FOR_OPTIMIZER, _SHARE_FOR_ALL = 0.35, 0.75


def is_keras(archive: Archive) -> bool:
    return {"config.json", "metadata.json"} <= archive.members.keys() or archive.file.name.endswith(".keras")


def examine_zip(archive: Archive) -> Facts:
    # An exception while saving still closes the zip, around whatever it has by then.
    if "config.json" not in archive.members or not any("model.weights" in name for name in archive.members):
        raise Incomplete(f"{archive.file.name} lacks its configuration or its weights")
    json.loads(archive.read("config.json"))
    if (weights := _weights_in(archive)) is None:
        return Facts("keras", holds={"weights"}, name_counts_steps=False)
    return _describe(weights, is_model=True)


def _weights_in(archive: Archive) -> Hdf5 | None:
    weights = archive.members.get(_WEIGHTS)
    if weights is None or weights.compress_type != zipfile.ZIP_STORED:
        return None
    return Hdf5(archive.file.section(archive.start_of(_WEIGHTS), weights.file_size))


def examine_hdf5(file: File) -> Facts:
    named_so = any(word in file.name.lower() for word in ("weights", "model"))
    return _describe(Hdf5(file), is_model=named_so)


def _describe(content: Hdf5, is_model: bool) -> Facts:
    facts = Facts("keras", name_counts_steps=False)
    top = content.members(content.root)
    if is_model or top.keys() & {"layers", "vars", "model_weights", "top_level_model_weights"}:
        facts.holds.add("weights")
    optimizer = content.members(top.get("optimizer"))
    # One that scales the loss leaves the counting to the one that it wraps.
    variables = content.members((content.members(optimizer.get("inner_optimizer")) or optimizer).get("vars"))
    # An optimizer's first variable counts its iterations; an unused one has only that and its rate.
    facts.step = content.integer(variables.get("0")) or None
    if facts.step or len(variables) > 2 or content.members(top.get("optimizer_weights")):
        facts.holds.add("optimizer")
    return facts


def leaves_of_zip(archive: Archive) -> Leaves:
    if (weights := _weights_in(archive)) is None:
        raise Unreadable(f"{archive.file.name} does not hold its weights as one plain HDF5 file")
    compiled = json.loads(archive.read("config.json", _MAX_CONFIG_BYTES)).get("compile_config") or {}
    return _leaves(weights, archive.file.reader.store, compiled.get("optimizer"))


def leaves_of_hdf5(file: File) -> Leaves:
    return _leaves(Hdf5(file), file.reader.store, None)


def _leaves(content: Hdf5, store: Store, optimizer: object) -> Leaves:
    cut = set()

    def is_enough(path: str) -> bool:
        """Headers lie scattered among the data, and all of a large model's would leave no budget for it."""
        if getattr(store, "share_spent", 0) > (_SHARE_FOR_OPTIMIZER if "optim" in path else _SHARE_FOR_ALL):
            cut.add(path)
        return path in cut

    for path, tensors, size in content.groups(is_enough, first="optim"):
        owner, _, last = path.rpartition("/")
        if path.startswith("optimizer_weights"):
            yield from keras_optimizers.named(path, tensors)
        elif last != "vars" or not all(map(str.isdecimal, tensors)):
            yield from ((joined(path, name.removesuffix(":0")), tensor) for name, tensor in tensors.items())
        elif roles.role_of(owner) == roles.OPTIMIZER:
            described = optimizer if owner.partition("/")[0] == "optimizer" else None
            variables = {int(name): tensor for name, tensor in tensors.items()}
            yield from keras_optimizers.numbered(owner, variables, size, described)
        elif "metrics" not in owner and path not in cut:
            yield from _layer(owner, [tensors[name] for name in sorted(tensors, key=int)])
    if cut:
        raise Unreadable("the budget for reading it is spent")


def _layer(path: str, variables: list[Tensor]) -> Leaves:
    """Its path is the name of its class or of the attribute that holds it, so that may say nothing."""
    names = list(map(str, range(len(variables))))
    shapes = {variable.shape for variable in variables}
    is_alike = len(shapes) == 1 and len(variables[0].shape) == 1
    if is_alike and (len(names) == 4 or "batch_norm" in path.rpartition("/")[2]):
        names[-2:] = "moving_mean", "moving_variance"
    # Without a leading part, a layer that is called `data` or `sampler` would name another.
    part = "rng" if "seed_generator" in path else "" if roles.role_of(path) == roles.AVERAGE else "model"
    return ((joined(part, path, name), variable) for name, variable in zip(names, variables, strict=False))
