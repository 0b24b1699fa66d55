"""Megatron: `iter_N`, with a folder for each rank or a distributed checkpoint. A tracker file commits it."""

import re

from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import contents
from chaosmltrain.saves.formats.facts import Facts

_RANK_FOLDER = r"mp_rank_\d+(_\d+)*"


def recognise(folder: Folder) -> bool:
    named_so = re.fullmatch(r"iter_\d+|release", folder.name)
    return bool(named_so) and folder.has(rf"{_RANK_FOLDER}|common\.pt|metadata\.json")


def examine(folder: Folder) -> Facts:
    if "common.pt" in folder.children:
        folder.require("metadata.json")
    for name in folder.children:
        if re.fullmatch(_RANK_FOLDER, name) and not folder.matching(rf"{name}/.*\.pt"):
            folder.require(f"{name}/model_optim_rng.pt")
    contents.require_as_much_as_before(folder)
    return contents.examine(folder)
