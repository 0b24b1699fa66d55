"""NeMo: Lightning files or distributed folders, with a marker beside each while it is being written."""

import re
import tarfile
from typing import IO, cast

from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats.facts import Facts
from chaosmltrain.saves.reading import File, Incomplete

UNFINISHED = "-unfinished"


def marker_of(name: str) -> str:
    return re.sub(r"(-EMA)?(\.ckpt|\.nemo)?$", "", name, count=1) + UNFINISHED


def recognise(folder: Folder) -> bool:
    return {"context", "weights"} <= folder.children.keys()


def begins_as_tar(file: File) -> bool:
    return file.head(262)[257:] == b"ustar"


def examine_tar(file: File) -> Facts:
    """A `.nemo` export. A tar ends with two blocks of zeros."""
    try:
        with tarfile.open(fileobj=cast(IO[bytes], file), mode="r:") as archive:
            members = archive.getmembers()
            end = archive.offset
    except tarfile.TarError:
        raise Incomplete(f"{file.name} is cut off or damaged") from None
    if any(file.at(end, 2 * tarfile.BLOCKSIZE)):
        raise Incomplete(f"{file.name} is damaged")
    holds = {"weights" for member in members if "weights" in member.name}
    return Facts("nemo" if file.name.endswith(".nemo") else "tar", holds=holds)
