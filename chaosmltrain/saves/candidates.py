"""What in a folder's listing may be a checkpoint, going by names alone."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal

from chaosmltrain.saves import names
from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import files, nemo, tensorflow
from chaosmltrain.saves.formats.facts import part_named
from chaosmltrain.saves.model import Layout
from chaosmltrain.storage.base import Entry

_SKIPPED_FOLDERS = re.compile(r"\..*|lost\+found|__pycache__|node_modules|wandb")
_LIKELY_FOLDER = re.compile(
    r"\d+|(model|save|weights)[-_.]?\d+|(last|latest|best|final)([-_]?(model|checkpoint))?"
)
_PART_WORD = re.compile(r"model|weights|optim(izer)?|(lr_)?sched(uler)?|rng(_state)?")
_NAMES_A_SAVE = re.compile(r"model|ckpt|checkpoint|^(last|latest|(train(ing)?_)?state)\.(npz|pkl|pickle)")
_NOT_CHECKPOINTS = re.compile(r"training_args\.bin|latest_train_state\.pt")


@dataclass(frozen=True)
class Candidate:
    name: str
    parsed: names.Name
    # "files" are one or more that were saved together; "announced" has only a marker so far.
    kind: Literal["folder", "files", "tensorflow", "announced"]
    entries: tuple[Entry, ...]
    # Where the content of its series shows what its name does not.
    format: str | None = None

    @property
    def modified(self) -> float:
        return max(entry.modified for entry in self.entries)

    @property
    def is_surely_a_save(self) -> bool:
        return self.parsed.is_numbered_save or bool(re.search(r"(\.ckpt|-last)$", self.parsed.final))

    @property
    def is_likely_a_save(self) -> bool:
        is_named_so = self.is_surely_a_save or bool(_LIKELY_FOLDER.fullmatch(self.parsed.final))
        return is_named_so or self.kind != "folder"


def candidate_for(entry: Entry, layout: Layout) -> Candidate:
    parsed = names.parse(entry.name)
    if layout.name_pattern and (found := re.fullmatch(layout.name_pattern, parsed.final)):
        text = found["step"] if "step" in found.re.groupindex else next(iter(found.groups()), None)
        step = int(text) if text and re.fullmatch("[0-9]{1,18}", text) else None
        if step is not None:
            parsed = replace(parsed, position=(step,), step=step, stated_step=step)
        parsed = replace(parsed, series="", is_numbered_save=True)
    return Candidate(entry.name, parsed, "folder" if entry.is_dir else "files", (entry,))


def is_searched(entry: Entry) -> bool:
    return entry.is_dir and not _SKIPPED_FOLDERS.fullmatch(entry.name)


def is_alias(entry: Entry, folder: Folder) -> bool:
    """A link, such as `latest`, to something beside it."""
    target = folder.children.get(entry.link.rpartition("/")[2]) if entry.link else None
    return target is not None and target is not entry and target.version == entry.version


def candidates_in(folder: Folder, layout: Layout) -> list[Candidate]:
    entries = [entry for entry in folder.children.values() if not is_alias(entry, folder)]
    if layout:
        return _own(entries, layout)
    found, loose, bundles = [], [], defaultdict(list)
    for entry in entries:
        if entry.is_dir:
            if is_searched(entry) or names.parse(entry.name).is_temporary:
                found.append(candidate_for(entry, layout))
        elif member := tensorflow.MEMBER.fullmatch(entry.name):
            bundles[member[1]].append(entry)
        elif may_be_a_save(entry.name):
            loose.append(entry)
    for prefix, members in bundles.items():
        if len(members) > 1 or ".data-" in members[0].name or names.begins_as_save(prefix):
            found.append(Candidate(prefix, names.parse(prefix), "tensorflow", tuple(members)))
    found += _saved_together(loose)
    markers = {entry.name: entry for entry in entries if entry.name.endswith(nemo.UNFINISHED)}
    for marker in sorted(markers.keys() - {nemo.marker_of(candidate.name) for candidate in found}):
        name = marker.removesuffix(nemo.UNFINISHED)
        found.append(Candidate(name, names.parse(name), "announced", (markers[marker],)))
    return found


def marker_beside(candidate: Candidate, marker: str) -> str | None:
    """The name of a user's marker, if it lies beside the checkpoint and not inside it."""
    values = {"name": candidate.name, "stem": candidate.name.rpartition(".")[0] or candidate.name}
    name = re.sub(r"\{(name|stem)\}", lambda found: values[found[1]], marker)
    return name if name != marker else None


def _own(entries: list[Entry], layout: Layout) -> list[Candidate]:
    def fits(c: Candidate) -> bool:
        if layout.name_pattern:
            return c.parsed.series == ""
        return is_searched(c.entries[0]) or c.is_surely_a_save or bool(files.format_by_suffix(c.name))

    found = [each for entry in entries if fits(each := candidate_for(entry, layout))]
    markers = {marker_beside(candidate, layout.marker or "") for candidate in found}
    return [candidate for candidate in found if candidate.name not in markers]


def may_be_a_save(name: str) -> bool:
    parsed = names.parse(name)
    if _NOT_CHECKPOINTS.fullmatch(name) or name.endswith(nemo.UNFINISHED):
        return False
    if files.format_by_suffix(name) or (parsed.is_temporary and not parsed.final):
        return True
    if files.may_hold_state(parsed.final):
        return parsed.is_numbered_save or bool(_NAMES_A_SAVE.search(name))
    return parsed.is_numbered_save and not re.search(r"\.[a-z]\w*$", parsed.final)


def _saved_together(entries: list[Entry]) -> list[Candidate]:
    """`model_10.pt` and `optim_10.pt` are one checkpoint, as are `10_rank0.pt` and `10_rank1.pt`."""
    groups = defaultdict(list)
    for entry in entries:
        parsed = names.parse(entry.name)
        common = _PART_WORD.sub("model", names.without_rank(parsed.final))
        groups[re.sub(r"\.[a-z]+5?$", "", common) or entry.name, parsed.is_temporary].append(entry)
    found = []
    for group in groups.values():
        first = min(group, key=lambda entry: (part_named(entry.name) is not None, entry.name))
        found.append(Candidate(first.name, names.parse(first.name), "files", tuple(group)))
    return found
