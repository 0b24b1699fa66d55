"""Put back what a `Keeper` kept, from its folder alone. What the job wrote is moved, never deleted."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal, NamedTuple

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem, counted

LIST, ORIGINALS, WRITTEN = "list.jsonl", "originals", "written"
# Tells this process from the one that recovers after it.
RUNNER = token_hex(8)
# The job ends with its drill, so what changed this long after that is someone else's work.
_LATER_SECONDS = 60


class Kept(NamedTuple):
    """A line of the list. Stored ledgers rely on it."""

    path: str
    # "listed": all that was below it has a line of its own.
    was: Literal["absent", "file", "folder", "listed"]
    copy: str = ""
    identity: list[int] | None = None
    mode: int = 0o777


def identity(path: str) -> list[int] | None:
    with suppress(OSError):
        found = os.lstat(path)
        return [found.st_ino, found.st_size, found.st_mtime_ns]
    return None


def below(path: str) -> Iterator[str]:
    """Links are not followed."""
    for folder, folders, files in () if os.path.islink(path) else os.walk(path):
        yield from (os.path.join(folder, name) for name in (*folders, *files))


def restore_files(data: dict[str, Any], access: Access) -> str:
    folder = Path(data["folder"])
    if not (folder / LIST).exists():
        return "there is nothing to put back"
    known = _read(folder)
    originals = [each for each in known if each.was == "file" and os.path.lexists(_copy(folder, each))]
    changed = [each for each in originals if identity(each.path) != each.identity]
    new = [each.path for each in known if each.was == "absent" and os.path.lexists(each.path)]
    in_the_way = [path for path in (*new, *(each.path for each in changed)) if os.path.lexists(path)]
    ended = (folder / LIST).stat().st_mtime + _LATER_SECONDS
    later = [path for path in in_the_way if os.lstat(path).st_mtime > ended]
    if later and data["runner"] != RUNNER:
        where = f"the originals stay in {folder / ORIGINALS}, and {folder / LIST} names them"
        return f"left as they are, since {later[0]} was written long after the drill; {where}"
    for path in sorted(in_the_way, reverse=True):
        _set_aside(path, folder / WRITTEN)
    for each in sorted(each for each in known if each.was == "folder" and not os.path.lexists(each.path)):
        os.makedirs(each.path)
        os.chmod(each.path, each.mode)
    for each in changed:
        _put_back(_copy(folder, each), each.path)
    (folder / LIST).unlink()
    shutil.rmtree(folder / ORIGINALS, ignore_errors=True)
    aside = f"; what the job wrote is in {folder / WRITTEN}" if (folder / WRITTEN).exists() else ""
    return f"put back {counted(len(changed), 'file')}{aside}"


def _read(folder: Path) -> list[Kept]:
    # A last line with no end was cut short, so the job was never let make that change.
    lines = [Kept(*json.loads(line)) for line in (folder / LIST).read_bytes().split(b"\n")[:-1]]
    unlisted = (path for each in lines if each.was == "listed" for path in below(each.path))
    ledgers = os.path.realpath(folder.parents[1])
    lines += [Kept(path, "absent") for path in unlisted if not Path(path).is_relative_to(ledgers)]
    return list({each.path: each for each in reversed(lines)}.values())


def _copy(folder: Path, kept: Kept) -> Path:
    return folder / ORIGINALS / kept.copy


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _set_aside(path: str, aside: Path) -> None:
    if _is_folder(path):
        with suppress(OSError):  # Something else has put files there.
            os.rmdir(path)
        return
    target = aside / path.removeprefix(os.path.commonpath([path, aside])).lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        shutil.move(path, target)
    except OSError as error:
        target.unlink(missing_ok=True)
        raise Problem(f"Cannot move {path}, which the job wrote, to {aside}: {error.strerror}.") from None


def _put_back(copy: Path, path: str) -> None:
    if _is_folder(path):
        raise Problem(f"Cannot put back {path}, which is a folder now. The original is {copy}.")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    shutil.move(copy, path)
