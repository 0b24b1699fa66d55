"""Put back what a `Keeper` kept, from its folder alone. What the job wrote is moved, never deleted."""

import json
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal, NamedTuple

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem, counted, listed
from chaosmltrain.logs.sources.finding import is_named_like_a_log
from chaosmltrain.saves import names
from chaosmltrain.saves.boosters import is_named_like_a_booster
from chaosmltrain.saves.candidates import may_be_a_save

LIST, ORIGINALS, WRITTEN = "list.jsonl", "originals", "written"
# The originals that were not put back, under their own names.
EARLIER = "earlier"
# Other programs may have these open, and would suffer from having them put back.
DATABASE = re.compile(r"(?P<main>.*\.(db|sqlite3?|mdb))(-wal|-shm|-journal)?")
# Tells this process from the one that recovers after it.
RUNNER = token_hex(8)
# The job ends with its drill, so what changed this long after that is someone else's work.
_LATER_SECONDS = 60


class Kept(NamedTuple):
    """A line of the list. Stored ledgers rely on it."""

    path: str
    # "listed": all that was below it has a line of its own.
    # "traced": the job itself saves there, so what no gate saw there is the work of others.
    # "hidden": `path` is the name of a program whose changes could not be kept.
    was: Literal["absent", "file", "folder", "listed", "traced", "hidden"]
    copy: str = ""
    identity: list[int] | None = None
    mode: int = 0o777
    # If not, it was kept in case of a writer that no gate sees.
    is_seen: bool = True


def status(path: str) -> os.stat_result | None:
    """None also if a folder above it is a link, since what is found through that is another file."""
    with suppress(OSError):
        if os.path.realpath(folder := os.path.dirname(path)) == folder:
            return os.lstat(path)
    return None


def identity(path: str) -> list[int] | None:
    return [found.st_ino, found.st_size, found.st_mtime_ns] if (found := status(path)) else None


def is_of_a_checkpoint(path: Path) -> bool:
    """Going by names. Give only the part of the path that the job chose."""
    is_a_log = path.suffix == ".log" or is_named_like_a_log(str(path))
    return any(map(_is_named_like_a_save, [path.name] if is_a_log else path.parts))


def below(path: str) -> Iterator[str]:
    """Links are not followed."""
    for folder, folders, files in () if os.path.islink(path) else os.walk(path):
        yield from (os.path.join(folder, name) for name in (*folders, *files))


def restore_files(data: dict[str, Any], access: Access) -> str:
    folder = Path(data["folder"])
    if not (folder / LIST).exists():
        return "there is nothing to put back"
    lines = _read(folder)
    traced = [each.path for each in lines if each.was == "traced"]
    # There, the originals of what other programs changed stay findable, in case one was the job's helper.
    spare = {each.copy: each for each in lines if not each.is_seen and _is_in(each.path, traced)}
    known = _first_states([each for each in lines if each.is_seen or not _is_in(each.path, traced)], folder)
    for each in known:
        spare.pop(each.copy, None)
    changed = _changed(known, folder)
    in_the_way = {each.path for each in known if _is_in_the_way(each, folder)}
    ended, later = (folder / LIST).stat().st_mtime + _LATER_SECONDS, []
    if data["runner"] != RUNNER:
        later = sorted(path for path in {*in_the_way, *_saves_beside(known)} if _is_after(path, ended))
    if saves := [path for path in later if is_of_a_checkpoint(_short(path, folder))]:
        left = changed
        notes = [f"nothing was put back, since a training has gone on after the drill and saved {saves[0]}"]
    else:
        later = [path for path in later if path in in_the_way]
        left = [each for each in changed if _is_in(each.path, later)]
        for path in sorted(in_the_way - set(later), reverse=True):
            _set_aside(path, folder / WRITTEN)
        _put_back([each for each in known if not _is_in(each.path, later)], folder)
        notes = [f"put back {counted(len(changed) - len(left), 'file')}"]
        if later:
            notes.append(f"left {listed(later)} in place, written long after the drill")
    for each in (*left, *_changed(list(spare.values()), folder)):
        _move(_copy(folder, each), folder / EARLIER / _short(each.path, folder))
    (folder / LIST).unlink()
    shutil.rmtree(folder / ORIGINALS, ignore_errors=True)
    notes += [f"could not keep {unseen_work(each.path)}" for each in lines if each.was == "hidden"]
    kept = {EARLIER: "the originals that were not put back are", WRITTEN: "what the job wrote is"}
    notes += [f"{what} in {folder / name}" for name, what in kept.items() if (folder / name).exists()]
    return "; ".join(notes)


def unseen_work(program: str) -> str:
    return f"whatever `{program}` changed (it hides its memory)"


def _read(folder: Path) -> list[Kept]:
    # A last line with no end was cut short, so the job was never let make that change.
    return [Kept(*json.loads(line)) for line in (folder / LIST).read_bytes().split(b"\n")[:-1]]


def _first_states(lines: list[Kept], folder: Path) -> list[Kept]:
    """One for each path, folders ahead of what is in them."""
    ledgers = [os.path.realpath(folder.parents[1])]
    unlisted = (path for each in lines if each.was == "listed" for path in below(each.path))
    states = [each for each in lines if each.was in ("absent", "file", "folder")]
    states += [
        Kept(path, "absent") for path in unlisted if not (_is_in(path, ledgers) or DATABASE.fullmatch(path))
    ]
    return sorted({each.path: each for each in reversed(states)}.values())


def _changed(known: list[Kept], folder: Path) -> list[Kept]:
    originals = (each for each in known if each.was == "file" and os.path.lexists(_copy(folder, each)))
    return [each for each in originals if identity(each.path) != each.identity]


def _is_in_the_way(kept: Kept, folder: Path) -> bool:
    if not (found := status(kept.path)):
        return False
    if kept.was == "folder":
        return not stat.S_ISDIR(found.st_mode)
    return kept.was == "absent" or bool(_changed([kept], folder))


def _saves_beside(known: list[Kept]) -> Iterator[str]:
    """A training that has gone on saves under names that the drill never saw."""
    places = {Path(each.path).parent for each in known if _is_named_like_a_save(Path(each.path).name)}
    for place in sorted(filter(_is_folder, map(str, places))):
        for save in (str(each) for each in Path(place).glob("*") if _is_named_like_a_save(each.name)):
            yield from (save, *below(save))


def _is_named_like_a_save(name: str) -> bool:
    is_numbered = name.isdigit() or names.parse(name).is_numbered_save
    return is_numbered or may_be_a_save(name) or is_named_like_a_booster(name)


def _is_after(path: str, moment: float) -> bool:
    """A folder's time says nothing about the files that were in it."""
    return (found := status(path)) is not None and not stat.S_ISDIR(found.st_mode) and found.st_mtime > moment


def _is_in(path: str, places: list[str]) -> bool:
    return any(map(Path(path).is_relative_to, places))


def _short(path: str, folder: Path) -> Path:
    return Path(path).relative_to(os.path.commonpath([path, folder]))


def _copy(folder: Path, kept: Kept) -> Path:
    return folder / ORIGINALS / kept.copy


def _is_folder(path: str) -> bool:
    return (found := status(path)) is not None and stat.S_ISDIR(found.st_mode)


def _is_free(path: str) -> bool:
    """Nothing has that name, and no link or file stands where a folder above it should."""
    above = (str(each) for each in Path(path).parents if os.path.lexists(each))
    return not os.path.lexists(path) and _is_folder(next(above))


def _set_aside(path: str, aside: Path) -> None:
    if _is_folder(path):
        with suppress(OSError):  # Something else has put files there.
            os.rmdir(path)
        return
    target = aside / _short(path, aside)
    try:
        _move(Path(path), target)
    except OSError as error:
        target.unlink(missing_ok=True)
        raise Problem(f"Cannot move {path}, which the job wrote, to {aside}: {error.strerror}.") from None


def _put_back(known: list[Kept], folder: Path) -> None:
    for each in known:
        if each.was == "folder" and _is_free(each.path):
            os.makedirs(each.path)
            os.chmod(each.path, each.mode)
    blocked = []
    for each in _changed(known, folder):
        if _is_free(each.path):
            _move(_copy(folder, each), Path(each.path))
        else:
            blocked.append(f"{each.path} (the original is {_copy(folder, each)})")
    if blocked:
        raise Problem(
            f"Cannot put back {listed(blocked)}: a folder or a link of another program is in the way."
        )


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    found = source.lstat()
    shutil.move(source, target)
    if stat.S_ISLNK(found.st_mode):  # Made anew on another device, it would pass for later work.
        os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns), follow_symlinks=False)
