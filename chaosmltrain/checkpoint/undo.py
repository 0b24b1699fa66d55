"""Undo `damage_checkpoint`, from its ledger record alone; and the table of this package's undo steps."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem, listed
from chaosmltrain.checkpoint.damage import hands_for
from chaosmltrain.checkpoint.damage.harm import Damage
from chaosmltrain.checkpoint.torn import set_aside
from chaosmltrain.storage import open_store
from chaosmltrain.storage.base import Entry, Store

_RESTORED = "every byte is back"
_REWRITTEN = "left as it is: it is whole, or the trainer has written it since"
_ROTATED = "not brought back: the trainer has rotated it away"


def repair(data: dict[str, Any], access: Access) -> str:
    damage = Damage(**data)
    hands, store = hands_for(damage, access), open_store(damage.path, access)
    if damage.crc32c is None:
        note = "it had not been touched"
    elif store.stat(damage.file):
        note = _RESTORED if hands.is_damaged() and hands.restore() else _REWRITTEN
    elif not (store.stat(damage.path) and store.children(damage.path)):
        # More likely a volume that is not mounted than a trainer that removed all its checkpoints.
        raise Problem(f"{damage.path} is missing or empty. The original of {damage.file} is {damage.copy}.")
    elif damage.mode != "hide" or _is_rotated(damage, store):
        note = _ROTATED
    elif doubt := _why_not_wanted(damage, store):
        return f"not brought back, since {doubt}; its copy stays at {damage.copy}"
    else:
        note = _RESTORED if hands.restore() else _REWRITTEN
    # The copy is given up only once the damage is mended wherever the trainer has moved it.
    if note in (_REWRITTEN, _ROTATED) and (places := list(_mend_moved(damage, store, access))):
        note = f"{_RESTORED} in {listed(places)}, to which the trainer had moved it"
    hands.clear_away()
    return note


def _mend_moved(damage: Damage, store: Store, access: Access) -> Iterator[str]:
    for place in _places_moved_to(damage, store):
        hands = hands_for(replace(damage, file=place), access)
        is_broken = not store.stat(place) if damage.mode == "hide" else hands.is_damaged()
        if is_broken and hands.restore():
            yield place


def _is_rotated(damage: Damage, store: Store) -> bool:
    if damage.companions:
        return not any(map(store.stat, damage.companions))
    return not damage.predecessor and not store.stat(damage.file.rpartition("/")[0])


def _why_not_wanted(damage: Damage, store: Store) -> str | None:
    """Why a hidden file may no longer belong where it was."""
    if damage.predecessor and not store.stat(damage.predecessor):
        return "the trainer has rotated away the checkpoint before it"
    now = {path: [entry.size, entry.modified] for path in damage.companions if (entry := store.stat(path))}
    return None if now == damage.companions else "the files beside it have changed"


def _places_moved_to(damage: Damage, store: Store) -> list[str]:
    """Where else in `path` the file may be now or, if it was hidden, belongs."""
    files = {each.path: each for each in store.walk(damage.path) if not each.link}
    if damage.mode == "hide":
        places = _beside_companions(damage, files)
    else:
        places = [path for path, each in files.items() if _may_be(damage, each)]
    return [place for place in places if place != damage.file]


def _may_be(damage: Damage, entry: Entry) -> bool:
    """A local file keeps its inode when it is renamed. An object is then known by its metadata."""
    if "://" in entry.path:
        return entry.size == damage.harm.size_after
    return entry.version.partition(":")[0] == damage.version.partition(":")[0]


def _beside_companions(damage: Damage, files: dict[str, Entry]) -> list[str]:
    if not damage.companions:
        return []
    old = posixpath.dirname(posixpath.commonprefix([damage.file, *damage.companions]))
    first = next(iter(damage.companions)).removeprefix(old)

    def holds_companions(folder: str) -> bool:
        found = {path: files.get(folder + path.removeprefix(old)) for path in damage.companions}
        seen = {path: each and [each.size, each.modified] for path, each in found.items()}
        return seen == damage.companions

    folders = [path.removesuffix(first) for path in files if path.endswith(first)]
    return [folder + damage.file.removeprefix(old) for folder in folders if holds_companions(folder)]


UNDO = {"checkpoint.damage": repair, "checkpoint.torn": set_aside}
