"""Tell a folder that is one checkpoint from a folder that holds them."""

import re

from chaosmltrain.saves import names
from chaosmltrain.saves.candidates import Candidate, candidates_in
from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import huggingface
from chaosmltrain.saves.formats.folders import format_of
from chaosmltrain.saves.model import Layout

SAVES_FOLDER = r"(checkpoints|ckpts)"

_PART_FILE = r"(optim(izer)?(_state)?|(lr_)?scheduler|rng(_state)?)\.(pt|pth|bin|safetensors)"
_SHARD_FILE = r".*\.index\.json|.*-\d+-of-\d+\.(safetensors|bin)"


def is_checkpoint(folder: Folder, candidate: Candidate, layout: Layout, is_root: bool = False) -> bool:
    """The surveyed path is held to a stricter rule, since its name is the user's whim."""
    if layout.name_pattern:
        return candidate.parsed.series == "" and not (is_root and candidates_in(folder, layout))
    marker = layout.marker or ""
    if marker.partition("/")[0] in folder.children and marker in folder.files:
        return True
    sure = names.begins_as_save(folder.name) if is_root else candidate.is_surely_a_save
    if holds_saves(folder, candidate, sure, is_root):
        return False
    if sure or (candidate.is_likely_a_save and not is_root):
        return True
    return format_of(folder) is not None or folder.has(f"{_PART_FILE}|{_SHARD_FILE}")


def holds_saves(folder: Folder, candidate: Candidate, sure: bool = False, is_root: bool = False) -> bool:
    if not sure and folder.has(SAVES_FOLDER):
        return True
    found = candidates_in(folder, Layout())
    inner = [each for each in found if each.parsed.is_numbered_save]
    bare = [each for each in found if each.kind == "folder" and each.parsed.final.isdigit()]
    if {each.parsed.step for each in bare} != set(range(len(bare))):  # Steps, and not ranks.
        inner += bare
    if huggingface.STATE in folder.children:  # DeepSpeed's part of a Trainer's checkpoint.
        inner = [each for each in inner if not re.fullmatch(r"global_step\d+", each.name)]
    if len({each.parsed.step or each.parsed.position for each in inner}) != 1:
        return bool(inner)
    # A single one may be the content of a checkpoint: `100/step_100.pt`, `checkpoint_000003/step=40.ckpt`.
    shares_its_number = candidate.parsed.step is not None and inner[0].parsed.step == candidate.parsed.step
    return not shares_its_number and (is_root or not sure)
