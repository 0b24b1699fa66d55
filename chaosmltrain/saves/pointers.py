"""The small files, beside a job's checkpoints, that name the one to resume from."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from chaosmltrain.saves import names
from chaosmltrain.saves.candidates import Candidate, is_alias
from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import files
from chaosmltrain.saves.formats.facts import counter
from chaosmltrain.saves.reading import Incomplete
from chaosmltrain.storage.base import Entry

MEGATRON_TRACKERS = ("latest_train_state.pt", "latest_checkpointed_iteration.txt")
RAY_SNAPSHOT = "checkpoint_manager_snapshot.json"

_MAX_NAME_BYTES = 4096


@dataclass(frozen=True)
class Pointer:
    file: Entry
    # None if it names nothing, which `problem` explains.
    target: str | None = None
    problem: str | None = None
    # Whether a save counts only once this file has been updated.
    commits: bool = True
    # The steps that it records, by checkpoint.
    steps: Mapping[str, int | None] = field(default_factory=dict)


def _tensorflow(folder: Folder, entry: Entry, found: list[Candidate]) -> Pointer | None:
    with folder.reader.open(entry) as file:
        line = re.search(rb'^model_checkpoint_path: *"(.+)"', file.head(_MAX_NAME_BYTES), re.MULTILINE)
        if line:
            # The text format escapes what is not ASCII in octal.
            path = re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), line[1])
            return Pointer(entry, path.decode().rpartition("/")[2])
    if any(candidate.kind == "tensorflow" for candidate in found):
        raise Incomplete(f"{entry.name} names no checkpoint")
    return None


def _ray(folder: Folder, entry: Entry, found: list[Candidate]) -> Pointer | None:
    with folder.reader.open(entry):
        snapshot = folder.reader.json(entry)
        latest = snapshot["latest_checkpoint_result"]
        if not latest or latest.get("out_of_band"):
            return None
        results = [*snapshot["checkpoint_results"], latest]
        steps = {result["checkpoint_dir_name"]: counter(result["metrics"]) for result in results}
        return Pointer(entry, str(latest["checkpoint_dir_name"]), steps=steps)


def _train_state(folder: Folder, entry: Entry, found: list[Candidate]) -> Pointer | None:
    facts = files.examine(folder.reader, entry)
    return Pointer(entry, _at_step(facts.step, found)) if facts and facts.step else None


def _text(folder: Folder, entry: Entry, found: list[Candidate]) -> Pointer | None:
    """A name, a path or a step."""
    if entry.size > _MAX_NAME_BYTES:
        return None
    with folder.reader.open(entry) as file:
        name = file.whole().decode().strip("\0 \t\r\n/").rpartition("/")[2]
    if not name:
        raise Incomplete(f"{entry.name} is empty")
    if name in folder.children:
        return Pointer(entry, name)
    if (step := counter({"step": name})) is not None:
        return Pointer(entry, _at_step(step, found))
    return Pointer(entry, name) if name.isprintable() and not re.search(r"[{\s]", name) else None


def _at_step(step: int, found: list[Candidate]) -> str:
    matching = (c.name for c in found if c.parsed.step == step and not c.parsed.is_temporary)
    return next(matching, f"step {step}")


# In order of authority.
_READERS: dict[str, Callable[[Folder, Entry, list[Candidate]], Pointer | None]] = {
    "checkpoint": _tensorflow,
    RAY_SNAPSHOT: _ray,
    MEGATRON_TRACKERS[0]: _train_state,
    MEGATRON_TRACKERS[1]: _text,
    "latest": _text,  # DeepSpeed
    "last_checkpoint": _text,  # Detectron2, MMEngine
}


def read_pointer(folder: Folder, found: list[Candidate]) -> Pointer | None:
    for name, read in _READERS.items():
        entry = folder.children.get(name)
        if entry is None or entry.is_dir or is_alias(entry, folder):
            continue
        try:
            if pointer := read(folder, entry, found):
                return pointer
        except Incomplete as problem:
            return Pointer(entry, problem=str(problem))
    links = [entry for entry in folder.children.values() if is_last(entry.name) and is_alias(entry, folder)]
    if link := max(links, key=lambda entry: entry.modified, default=None):
        return Pointer(link, str(link.link).rpartition("/")[2], commits=False)
    return None


def is_last(name: str) -> bool:
    return bool(re.search(r"(?<![a-z])(last|latest)(?![a-z])", names.parse(name).final.lower()))
