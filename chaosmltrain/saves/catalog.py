"""Survey a path for checkpoints: the path itself, what is in it, or the runs below it."""

import math
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from posixpath import basename
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Missing, Problem
from chaosmltrain.saves import names
from chaosmltrain.saves.candidates import Candidate, candidate_for
from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import tensorflow
from chaosmltrain.saves.inspection import Inspection, Surroundings
from chaosmltrain.saves.model import UNKNOWN, Checkpoint, Layout, Survey
from chaosmltrain.saves.nesting import is_checkpoint
from chaosmltrain.saves.reading import Reader
from chaosmltrain.saves.recency import by_recency
from chaosmltrain.saves.siblings import Siblings
from chaosmltrain.storage import open_store
from chaosmltrain.storage.base import Entry, Store

MAX_DEPTH = 5
MAX_FOLDERS = 2000

_TRIES = 3


def survey(
    path: str,
    access: Access,
    layout: Layout,
    *,
    full: bool = False,
    everything: bool = False,
    depth: int = 1,
    memory: dict[Any, Any] | None = None,
    store: Store | None = None,
) -> Survey:
    """Raises `Missing` if there is no such path.

    Each series is examined down to `depth` complete checkpoints, or to its end with `everything`. With
    `full`, all their data is read. `memory` carries what was read from one survey to the next.
    """
    reader = Reader(store or open_store(path, access), full, memory)
    path = path.rstrip("/") or "/"
    for tries_left in reversed(range(_TRIES)):
        root = _root(reader, path, layout)
        reader.notices_changes = tries_left > 0
        with suppress(Missing):  # The trainer renames and rotates as we look.
            found = _survey(reader, path, root, layout, math.inf if everything else depth)
            # A pointer that is read after the listing may name a checkpoint that the listing missed.
            if not (tries_left and found.pick and found.pick.problem and not found.pick.files):
                return found
    raise Missing(f"{path} does not exist.")


def _root(reader: Reader, path: str, layout: Layout) -> Candidate:
    if entry := reader.store.stat(path):
        root = candidate_for(entry, layout)
        if entry.is_dir and not names.begins_as_save(entry.name) and not root.parsed.final.isdigit():
            return replace(root, parsed=replace(root.parsed, is_temporary=False))
        if entry.is_dir or not entry.name.endswith(".index"):
            return root
    # TensorFlow names a checkpoint by the prefix of its files.
    prefix = path.removesuffix(".index")
    if not reader.store.stat(f"{prefix}.index"):
        hint = ": no object has that name or prefix" if "://" in path else ""
        raise Missing(f"{path} does not exist{hint}.")
    parent, _, name = prefix.rpartition("/")
    members = tensorflow.files_of(Folder(reader, parent), name)
    return Candidate(name, names.parse(name), "tensorflow", tuple(members))


def _survey(reader: Reader, path: str, root: Candidate, layout: Layout, depth: float) -> Survey:
    parent = path.rpartition("/")[0]
    folder = Folder(reader, path) if root.kind == "folder" else Folder(reader, parent, root.entries)
    if root.kind == "folder" and not is_checkpoint(folder, root, layout, is_root=True):
        return _merge(_search(folder, layout, depth)) if folder.children else Survey(is_empty=True)
    is_bucket = parent.endswith(":/")
    around = Surroundings(
        layout, lambda name: None if is_bucket else reader.store.stat(f"{parent}/{name}"), is_listed=False
    )
    found = Inspection(root, folder, around).judge(root.name)
    if found.problem:
        return Survey((found,), None, (found,), None if found.passed_over else found, not folder.children)
    return Survey((found,), found, (), found)


def _search(top: Folder, layout: Layout, depth: float) -> list[Survey]:
    surveys, searched = [], 0
    queue: deque[tuple[Folder, str, Mapping[str, Entry]]] = deque([(top, "", {})])
    while queue:
        folder, prefix, above = queue.popleft()
        siblings = Siblings(folder, prefix, layout, above)
        surveys.append(siblings.survey(depth))
        if prefix.count("/") < MAX_DEPTH:
            inner = [each for each in siblings.inner_folders() if not _is_a_draft(each.name, folder)]
            if (searched := searched + len(inner)) > MAX_FOLDERS:
                raise Problem(
                    f"{top.path} has more than the limit of {MAX_FOLDERS:,} folders to search for "
                    "checkpoints: name a narrower path."
                )
            queue += [(each, f"{prefix}{each.name}/", folder.children) for each in inner]
    return [found for found in surveys if found.checkpoints]


def _is_a_draft(name: str, parent: Folder) -> bool:
    """`ckpt.tmp` beside `ckpt` or `ckpt.old`. On its own, such a name may be that of a run."""
    parsed, others = names.parse(name), parent.children.keys() - {name}
    return parsed.is_temporary and any(other.partition(".")[0] == parsed.final for other in others)


def _merge(surveys: list[Survey]) -> Survey:
    """Of several runs, the one that saved last has the newest. It does not answer for another's torn save."""
    if any(found.newest for found in surveys):
        surveys = [found for found in surveys if not all(c.may_be_something_else for c in found.checkpoints)]
    if len(surveys) < 2:
        return surveys[0] if surveys else Survey()
    newest = max((found.newest for found in surveys if found.newest), key=by_recency, default=None)
    incomplete: list[Checkpoint] = []
    picks: list[Checkpoint] = []
    for found in surveys:
        later = list(found.incomplete)
        if newest and found.newest is not newest and not _is_stranded(found, surveys):
            later = [each for each in later if by_recency(each) > by_recency(newest)]
        incomplete += later
        picks += [found.pick] if found.pick and (found.newest is newest or found.pick in later) else []
    examined = tuple(sorted((each for found in surveys for each in found.checkpoints), key=by_recency))
    pick = max([each for each in picks if each.problem] or picks, key=by_recency, default=None)
    return Survey(examined, newest, tuple(sorted(incomplete, key=by_recency)), pick)


def _is_stranded(run: Survey, runs: list[Survey]) -> bool:
    """Would its resume pick a torn save? Not if a later launch of the same job has carried on."""
    torn = run.pick
    if not (torn and torn.problem):
        return False
    others = [each.newest for each in runs if each is not run and each.newest]
    name = names.parse(basename(torn.name))
    is_a_save = name.is_numbered_save or any(names.parse(basename(c.name)) == name for c in others)
    if not (run.newest or (is_a_save and torn.format != UNKNOWN)):
        return False  # Nothing shows that this is a run, rather than data or a pretrained model.
    reached = (run.newest.step if run.newest else None) or 0
    return not any(
        names.without_launch(other.folder) == names.without_launch(torn.folder)
        and by_recency(other) > by_recency(torn)
        and (other.step is None or other.step >= reached)
        for other in others
    )
