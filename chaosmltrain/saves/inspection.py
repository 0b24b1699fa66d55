"""Judge one candidate: first by what marks it as committed, then by its files."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from chaosmltrain.activity.messages import Problem
from chaosmltrain.saves import digests
from chaosmltrain.saves.candidates import Candidate, marker_beside
from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import contents, files, nemo, tensorflow
from chaosmltrain.saves.formats.facts import Facts
from chaosmltrain.saves.formats.folders import format_of
from chaosmltrain.saves.model import PARTS, UNKNOWN, Checkpoint, Layout
from chaosmltrain.saves.pointers import MEGATRON_TRACKERS, RAY_SNAPSHOT, Pointer
from chaosmltrain.saves.reading import Incomplete
from chaosmltrain.storage.base import Entry

UNJUDGED = "it holds no file of a known format"
_RAY_TRIAL_FILES = ("result.json", "params.json")


@dataclass(frozen=True)
class Surroundings:
    """What lies beside a candidate and speaks of it."""

    layout: Layout
    beside: Callable[[str], Entry | None]
    # False when the surveyed path is the checkpoint, and its folder is none of our business.
    is_listed: bool = True
    pointer: Pointer | None = None
    # The candidate that the pointer names.
    target: Candidate | None = None


@dataclass
class Inspection:
    candidate: Candidate
    # The candidate's own folder, or its files within their folder.
    content: Folder
    around: Surroundings
    _format: str = field(default=UNKNOWN, init=False)
    _marker: Entry | None = field(default=None, init=False)

    def judge(self, name: str) -> Checkpoint:
        candidate, content = self.candidate, self.content
        entries = tuple(content.files.values())
        path = content.path if candidate.kind == "folder" else f"{content.path}/{candidate.name}"
        self._format = self._apparent_format()
        content.reader.begin(f"Verifying {name}", sum(entry.size for entry in entries))
        try:
            facts = self._examine(vouched=self._is_committed())
            unchecked = self._read_the_rest(entries) if content.reader.full else 0
        except Incomplete as problem:
            step = candidate.parsed.stated_step if self._format in ("keras", "ray") else candidate.parsed.step
            found = Checkpoint(name, path, self._format, self._last_change(entries), entries, step)
            own_name = candidate.kind == "files" and len(entries) == 1
            why = re.sub(f"^{re.escape(candidate.name)} ", "it ", str(problem)) if own_name else str(problem)
            return replace(found, problem=why, passed_over=problem.passed_over)
        format = facts.format if self._format in (UNKNOWN, "torch", "dcp") else self._format
        saved_at = (self._marker.modified if self._marker else facts.saved_at) or self._last_change(entries)
        holds = tuple(part for part in PARTS if part in facts.holds)
        found = Checkpoint(name, path, format, saved_at, entries, self._step(facts), facts.epoch, holds)
        return replace(found, unchecked_bytes=unchecked)

    def _apparent_format(self) -> str:
        candidate, beside = self.candidate, self.around.beside
        if candidate.kind == "tensorflow":
            return "tensorflow"
        if candidate.kind == "announced":
            return "nemo"
        if candidate.kind == "files":
            return candidate.format or files.format_by_suffix(candidate.name) or UNKNOWN
        pointer = self.around.pointer
        in_trial = re.fullmatch(r"checkpoint_\d{6}", candidate.name) and any(map(beside, _RAY_TRIAL_FILES))
        if (pointer and pointer.file.name == RAY_SNAPSHOT) or in_trial or self._is_rays_second_version():
            return "ray"
        own = format_of(self.content)
        return own.name if own else UNKNOWN

    def _is_rays_second_version(self) -> bool:
        dated = re.fullmatch(r"checkpoint_\d{4}-\d\d-\d\d_[-.\d]+", self.candidate.name)
        return bool(dated) and any(map(self.around.beside, (RAY_SNAPSHOT, ".validate_storage_marker")))

    def _is_committed(self) -> bool:
        """False if nothing around it says either way. Raises if something says that it is not."""
        candidate, around = self.candidate, self.around
        if candidate.parsed.is_temporary:
            raise Incomplete("it has a temporary name", passed_over=True)
        if (around.is_listed or candidate.is_surely_a_save) and around.beside(nemo.marker_of(candidate.name)):
            raise Incomplete(f"{nemo.marker_of(candidate.name)} marks it as unfinished", passed_over=True)
        if around.layout.marker:
            self._marker = self._own_marker(around.layout.marker)
            return True
        pointer, target = around.pointer, around.target
        if pointer and pointer.commits and target and target.parsed.series == candidate.parsed.series:
            if candidate.parsed.position > target.parsed.position:
                raise Incomplete(f"the file {pointer.file.name} still names {target.name}", passed_over=True)
            return True
        if around.is_listed and not pointer:
            if self._format == "megatron" and not any(map(around.beside, MEGATRON_TRACKERS)):
                raise Incomplete(f"there is no {MEGATRON_TRACKERS[1]} to name it", passed_over=True)
            if self._is_rays_second_version():
                raise Incomplete(f"{RAY_SNAPSHOT} does not name it", passed_over=True)
        return False

    def _own_marker(self, marker: str) -> Entry:
        name = marker_beside(self.candidate, marker)
        if name is None and self.candidate.kind != "folder":
            raise Problem(
                f'{self.candidate.name} is a file, so `marker` must lie beside it, as in "{{name}}.done".'
            )
        found = self.around.beside(name) if name else self.content.files.get(marker)
        if found is None:
            raise Incomplete(f"it lacks {name or marker}", passed_over=True)
        return found

    def _examine(self, vouched: bool) -> Facts:
        candidate, content = self.candidate, self.content
        if candidate.kind == "tensorflow":
            return tensorflow.examine(content, candidate.name)
        if not any(entry.size for entry in content.files.values() if entry != self._marker):
            raise Incomplete("it is empty")
        own = format_of(content) if candidate.kind == "folder" else None
        if not vouched and not (own and own.knows_its_files):
            contents.require_no_drafts(content)
            contents.require_as_much_as_before(content)
        if candidate.kind == "files" and len(candidate.entries) == 1:
            facts = files.examine(content.reader, candidate.entries[0]) or Facts(UNKNOWN)
        else:
            facts = (own.examine if own else contents.examine)(content)
        if facts.format == UNKNOWN:
            if not (vouched or self.around.layout or self._format == "ray"):
                self._format = UNKNOWN
                raise Incomplete(UNJUDGED)
            facts.format = "custom"
        return facts

    def _step(self, facts: Facts) -> int | None:
        parsed, pointer = self.candidate.parsed, self.around.pointer
        if self.around.layout.name_pattern and parsed.stated_step is not None:
            return parsed.stated_step
        recorded = pointer.steps.get(self.candidate.name) if pointer else None
        for step in (facts.step, recorded, parsed.stated_step):
            if step is not None:
                return step
        counts_epochs = facts.epoch is not None and parsed.step in range(facts.epoch - 1, facts.epoch + 2)
        counts_steps = facts.name_counts_steps and not counts_epochs and self._format != "ray"
        return parsed.step if counts_steps else None

    def _last_change(self, entries: tuple[Entry, ...]) -> float:
        times = [entry.modified for entry in (*entries, *self.candidate.entries)]
        if not any(times) and (placeholder := self.content.reader.store.stat(self.content.path)):
            return placeholder.modified
        return max(times)

    def _read_the_rest(self, entries: tuple[Entry, ...]) -> int:
        """Read what the format has no checksum for. Returns the bytes that the storage has none for."""
        reader, unchecked = self.content.reader, 0
        for entry in entries:
            if entry.path in reader.checksummed:
                continue
            stored = dict(entry.checksums)
            kind = next((kind for kind in digests.RELIABLE if kind in stored), None)
            actual = digests.digest(reader, entry, kind or "crc32c")
            if kind is None:
                unchecked += entry.size
            else:
                with reader.open(entry) as file:
                    file.confirm(actual == stored[kind])
        return unchecked
