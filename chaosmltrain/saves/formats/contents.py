"""Check every file of a folder that can be checked, whichever framework put it there."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from chaosmltrain.saves import names
from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import dcp, files, npy, tensorflow
from chaosmltrain.saves.formats.facts import STEP_KEYS, Facts, counter, part_named, parts_of_tensors
from chaosmltrain.saves.model import UNKNOWN
from chaosmltrain.saves.reading import Incomplete

_SHARD = re.compile(r"(.*[-_])(\d+)(-of-)(\d+)(\.(?:safetensors|bin|pt|pth))")
_SHARD_LIST = r".*\.(safetensors|bin)\.index\.json"
_OTHER_STATE = re.compile(
    r"(.*/)?(.*\.(npy|msgpack|distcp|index|ocdbt)|trainer_state\.json|meta\w*\.json"
    r"|[._]?(success|done|complete|completed|commit|committed|finished)(\.txt)?)",
    re.IGNORECASE,
)
_SAVE_OF_ARRAYS = re.compile(r"checkpoint|ckpt|model|weight|param|optim|kernel|bias|/(global_)?step\.npy")
_NOTES = r"(meta|metadata|state|train_state|training_state|training_metadata)\.json"


def examine(folder: Folder) -> Facts:
    """The format is that of its files, "folder" if they differ, and unknown if none can be judged."""
    _require_shards(folder)
    states = [name for name, entry in folder.files.items() if files.is_examined(entry.name)]
    found = [*_bundles(folder), *_single_files(folder, states)]
    if not any("weights" in facts.holds for facts in found) and _is_a_save_of_arrays(folder):
        found += _arrays(folder)
    formats = {facts.format for facts in found}
    total = Facts("dcp" if "dcp" in formats else formats.pop() if len(formats) == 1 else "folder")
    for facts in found:
        total.absorb(facts)
    if not found:
        total.format = UNKNOWN
    for entry in folder.matching(_NOTES).values():
        total.absorb(Facts("", counter(folder.reader.json(entry))))
    for name, entry in folder.matching(r".*\.(npy|msgpack)").items():
        if not entry.size:
            raise Incomplete(f"{name} is empty")
        total.holds |= {part} if (part := part_named(name)) else set()
    total.saved_at = max((facts.saved_at or 0 for facts in found), default=None)
    by_accelerate = "random_states_0.pkl" in folder.files and re.fullmatch(r"checkpoint_\d+", folder.name)
    total.name_counts_steps = not by_accelerate and all(facts.name_counts_steps for facts in found)
    return total


def require_no_drafts(folder: Folder) -> None:
    for name, entry in folder.files.items():
        if (parsed := names.parse(entry.name)).is_temporary and parsed.final not in folder.files:
            raise Incomplete(f"{name} was never renamed")


def require_as_much_as_before(folder: Folder) -> None:
    """With no commit marker, only the saves before it can show that a whole file is still to come."""
    earlier = [_census(other) for other in folder.earlier()]
    usual = earlier[0] & earlier[-1] if earlier else Counter()
    for shape, count in (usual - _census(folder)).items():
        what = shape.replace("#", "*") if count == 1 else f"{count} files {shape.replace('#', '*')}"
        raise Incomplete(f"it lacks {what}, which the saves before it have")


def _census(folder: Folder) -> Counter[str]:
    kept = (name for name in folder.files if files.may_hold_state(name) or _OTHER_STATE.fullmatch(name))
    return Counter(map(names.shape, kept))


def _require_shards(folder: Folder) -> None:
    for name, entry in folder.matching(_SHARD_LIST).items():
        with folder.reader.open(entry):
            shards = sorted(set(folder.reader.json(entry)["weight_map"].values()))
            for shard in shards:
                folder.require(name.removesuffix(entry.name) + shard)
    sets: dict[tuple[str, str, str], set[int]] = {}
    for found in filter(None, map(_SHARD.fullmatch, folder.files)):
        sets.setdefault((found[1], found[4], found[5]), set()).add(int(found[2]))
    for (prefix, total, suffix), numbers in sets.items():
        if len(numbers) < int(total):
            raise Incomplete(f"it has {len(numbers)} of the {int(total)} shards {prefix}*{suffix}")
        if prefix.rpartition("/")[2] in ("model-", "pytorch_model-") and folder.has(r"config\.json"):
            folder.require(f"{prefix[:-1]}{suffix}.index.json")


def _bundles(folder: Folder) -> Iterator[Facts]:
    """What takes several files to judge."""
    distributed = folder.matching(rf"(.*/)?({dcp.MEMBER})")
    shards = {name.removesuffix(entry.name) for name, entry in distributed.items() if _is_dcp(folder, name)}
    for prefix in sorted(shards):
        yield _as_named(dcp.examine(folder, prefix), prefix)
    data = (tensorflow.MEMBER.fullmatch(name) for name in folder.files if ".data-" in name)
    for prefix in sorted({found[1] for found in data if found}):
        yield tensorflow.examine(folder, prefix)


def _is_dcp(folder: Folder, name: str) -> bool:
    """Other tools write a `.metadata` too, but not as a pickle."""
    if name.endswith(".distcp"):
        return True
    if any(other.endswith(".distcp") for other in folder.files):
        return False
    with folder.reader.open(folder.files[name]) as file:
        return b"torch.distributed.checkpoint" in file.head(256)


def _arrays(folder: Folder) -> list[Facts]:
    arrays = sorted(folder.matching(r".*\.npy"), key=lambda name: name.removesuffix(".npy") not in STEP_KEYS)
    is_costly = folder.is_remote and not folder.reader.full
    examined = arrays[: npy.MOST_EXAMINED if is_costly else None]
    rest = parts_of_tensors(name.removesuffix(".npy") for name in arrays[len(examined) :])
    latest = max(folder.files[name].modified for name in arrays)
    return [*_single_files(folder, examined), Facts("numpy", holds=rest, saved_at=latest)]


def _is_a_save_of_arrays(folder: Folder) -> bool:
    """Predictions and generated samples are saved as arrays too, so some name must speak of a model."""
    parent = (
        folder.path.split("/")[-2:][0] if names.begins_as_save(folder.name) or folder.name.isdigit() else ""
    )
    paths = (f"{parent}/{folder.name}/{name}".lower() for name in folder.files if name.endswith(".npy"))
    return any(map(_SAVE_OF_ARRAYS.search, paths))


def _single_files(folder: Folder, states: Iterable[str]) -> list[Facts]:
    chosen = [name for name in states if not names.parse(folder.files[name].name).is_temporary]
    # One file speaks for those of the other ranks.
    speakers = set({names.shape(name): name for name in reversed(chosen)}.values())

    def check(name: str) -> Facts | None:
        entry = folder.files[name]
        facts = files.examine(folder.reader, entry, describe=name in speakers)
        if facts is None:
            return None
        facts.saved_at = entry.modified
        if facts.optimizer_shards:
            _require_zero_shards(folder, name, facts.optimizer_shards)
        return _as_named(facts, entry.name)

    return [facts for facts in folder.reader.each(check, chosen, folder.is_remote) if facts]


def _as_named(facts: Facts, name: str) -> Facts:
    """A file called `scheduler.pt` holds that, and its counters are not the trainer's."""
    if "model" in name and part_named(name):  # Such as `model_optim_rng.pt`, which its keys describe.
        return facts
    if part := part_named(name):
        counts = "scheduler" in facts.holds or (facts.step, facts.epoch) != (None, None)
        facts.holds = {part} if counts or part != "scheduler" else set()
        facts.step = facts.epoch = None
    elif re.search("model|weights", name):
        facts.holds.add("weights")
    return facts


def _require_zero_shards(folder: Folder, states: str, ranks: int) -> None:
    prefix = re.escape(states[: states.rfind("/") + 1])
    model_ranks = {
        name.rpartition("mp_rank_")[2] for name in folder.matching(prefix + r".*mp_rank.*model_states.pt")
    }
    present = len(folder.matching(prefix + r"\w*zero_pp_rank_\d+_?mp_rank_\d+_?optim_states\.pt"))
    if present < ranks * len(model_ranks):
        raise Incomplete(f"it has {present} of {ranks * len(model_ranks)} optimizer shards")
