"""Lines that somebody printed. Each kind of line is studied once, and then matched with a pattern."""

import re
from dataclasses import dataclass, field

from chaosmltrain.logs import limits, names, values
from chaosmltrain.logs.formats import digit_masks
from chaosmltrain.logs.formats.bars import TrainerBar
from chaosmltrain.logs.formats.delimited import Table, table_under
from chaosmltrain.logs.formats.errors import Errors
from chaosmltrain.logs.formats.fields import Field, find_fields
from chaosmltrain.logs.formats.layout import Layout, Recorder, best_of_each_role
from chaosmltrain.logs.formats.likeness import pattern_of, wording_of

# Lines that differ only in these are probably of one kind.
VARYING = b"0123456789 .+-eE#=" + bytes(range(128, 256))

_KINDS_KEPT = 20_000
_FORMS_PER_KIND = 16
# So many kinds suggest that each line carries a hash or a UUID of its own.
_KINDS_BEFORE_HIDING_HASHES = 200
_HASH = re.compile(
    r"\b(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[a-f]*+\d)(?=[\de]*+[a-df])[0-9a-f]{7,}+)\b"
)
# Compiling a pattern costs as much as studying ten lines.
_SIGHTINGS_BEFORE_COMPILING = 4
_KEYWORDS = (
    r"loss|epoch|step|iter|batch|cost|trl|nll|xent|mse|obj|elbo|entropy|-mae|'s (?:l[12]|huber|mae)|%\|"
)
_KERAS = re.compile(
    r"(?:^|\s)(\d+)/(\d+|Unknown) (?:\[[=>.]+\]|[━\s]*-? ?\d+(?:s|:\d\d))(?=.* - \w+: [-\dni])"
)
_EPOCH_HEADING = re.compile(r"Epoch (\d+)/(\d+)\s*$")
_BOX_ROW = re.compile(r"\s*\|\s*([^|]*?[^|\s])\s*\|\s*(\S+)\s*\|\s*")
_NOT_A_HEADING = re.compile(r"(?i)sav|load|resum|restor|check|ckpt|best|val|test|total|max|num|stop")


# The cells that give an epoch, the number of epochs, a step and a time to the lines below.
_Heading = tuple[int | None, int | None, int | None, int | None]


@dataclass
class _Form:
    """One kind of line: where its values lie, and what is done with them."""

    labels: tuple[str, ...]
    layout: Layout
    heading: _Heading | None = None
    wording: int | None = None
    pattern: re.Pattern[str] | None = None
    is_plain: bool = False


@dataclass
class _Kind:
    forms: list[_Form] = field(default_factory=list)
    sightings: int = 0


class Text:
    def __init__(self, recorder: Recorder) -> None:
        self.table: Table | None = None
        self._recorder = recorder
        self._kinds: dict[bytes, _Kind] = {}
        # A line is laid out differently under each sort of heading.
        self._kinds_by_heading = {(True, True): self._kinds}
        self._box: dict[str, str] = {}
        self._bar = TrainerBar(recorder)
        self._errors = Errors(recorder)
        metric = recorder.wanted.metric
        self._keywords = re.compile(_KEYWORDS + (f"|{re.escape(metric.split('_')[-1])}" if metric else ""))

    def add(self, line: str, shape: bytes | None = None) -> None:
        if shape is None:
            shape = line.encode(errors="replace").translate(None, VARYING)
        if kind := self._kinds.get(shape):
            for form in kind.forms:
                if form.pattern and (found := form.pattern.match(line)):
                    if form.is_plain:
                        self._recorder.add(form.layout, found.groups(), form.wording)
                    else:
                        self._use(form, found.groups(), line)
                    return
        if line.isspace():
            self._bar.clear(line)
        elif len(line) > limits.TEXT_LINE_CHARACTERS or self._errors.add(line) or self._add_boxed(line):
            return
        elif self._keywords.search(line.lower()):
            self._study(line, shape)

    def add_many(self, lines: list[str], shape: bytes) -> bool:
        """Lines of one shape, all at once. False if they have to be added one by one."""
        kind = self._kinds.get(shape)
        if not kind:
            return self._is_chatter(lines[0]) and self._is_chatter(lines[-1])
        form = next((form for form in kind.forms if form.pattern and form.pattern.match(lines[0])), None)
        if not form or not form.pattern or not form.is_plain:
            return False
        any_digit = not any(map(str.isdigit, "".join(form.labels)))
        if column := digit_masks.columns(form.pattern, lines, any_digit):
            self._recorder.add_many(form.layout, len(lines), column, form.wording)
        return column is not None

    def _is_chatter(self, line: str) -> bool:
        """Can lines of this shape be passed over? That keeps the reader up with most floods."""
        is_plain = line.isascii() and any(map(str.isalpha, line)) and "|" not in line
        return is_plain and not self._keywords.search(line.lower()) and not self._errors.may_want(line)

    def _study(self, line: str, shape: bytes) -> None:
        if table := table_under(line, self._recorder):
            self.table, self._recorder.recording.header = table, table.labels
            self._recorder.recording.note(label for label in table.labels if label and not names.role(label))
            return
        if keras := _KERAS.search(line):
            self._add_keras(line, keras)
            return
        if len(self._kinds) > _KINDS_BEFORE_HIDING_HASHES and (plain := _HASH.sub("*", line)) != line:
            self.add(plain)
            return
        fields = find_fields(line, self._recorder.wanted)
        labels = tuple(each.name for each in fields)
        layout = self._recorder.layout(labels, "text", redrawn="bar" in labels)
        has_metric = any(map(self._recorder.wanted, labels))
        form = _Form(labels, layout, None if has_metric else _heading(fields, line))
        form.wording = wording_of(line, fields, self._recorder.wanted)
        form.is_plain = not form.heading and "bar" not in labels and not self._bar.may_pair(labels, line)

        if len(self._kinds) > _KINDS_KEPT:
            self._kinds.clear()
        kind = self._kinds.setdefault(shape, _Kind())
        kind.sightings += 1
        if kind.sightings >= _SIGHTINGS_BEFORE_COMPILING and len(kind.forms) < _FORMS_PER_KIND:
            form.pattern = pattern_of(line, fields)
            kind.forms.append(form)
        self._use(form, tuple(line[each.start : each.end] for each in fields), line)

    def _use(self, form: _Form, cells: tuple[str, ...], line: str) -> None:
        if form.heading:
            epoch, epochs, step, time = (None if at is None else cells[at] for at in form.heading)
            self._recorder.epochs, self._recorder.time = epochs or self._recorder.epochs, time
            self._set_heading(epoch or self._recorder.epoch, step)
        if "bar" in form.labels:
            at = form.labels.index("bar")
            if form.labels[at + 1 :][:1] == ("/",):
                self._bar.draw(line, cells[at], cells[at + 1])
            if cells[at] == "0":
                return  # A bar that was just reset still shows the last epoch's loss.
        if not self._bar.pair(form.labels, cells, line):
            self._recorder.add(form.layout, cells, form.wording)

    def _set_heading(self, epoch: object, step: object) -> None:
        recorder = self._recorder
        if (epoch is None, step is None) != (recorder.epoch is None, recorder.step is None):
            self._kinds = self._kinds_by_heading.setdefault((epoch is None, step is None), {})
        recorder.epoch, recorder.step = epoch, step

    def _add_keras(self, line: str, bar: re.Match[str]) -> None:
        """Keras shows the mean over the epoch so far, so only a finished epoch is a point."""
        if heading := _EPOCH_HEADING.search(line):
            self._set_heading(heading[1], None)
            self._recorder.epochs = heading[2]
        elif bar[1] == bar[2] and line[-1] != "\r" and "ETA" not in line and self._recorder.epoch:
            pairs = re.findall(r" - (\w+): (\S+)", line)
            labels, cells = zip(
                ("epoch", self._recorder.epoch), ("/", self._recorder.epochs), *pairs, strict=True
            )
            # `evaluate` prints the same line, but under no heading of its own.
            self._set_heading(None, None)
            self._recorder.add(self._recorder.layout(labels, "text"), cells)

    def _add_boxed(self, line: str) -> bool:
        """A record printed as rows of `| name | value |` between two rules."""
        row = _BOX_ROW.fullmatch(line) if line.count("|") == 3 and len(line) < 200 else None
        if row and values.number(row[2]) is not None:
            if len(self._box) < limits.NAMES:
                self._box[row[1]] = row[2]
            return True
        if self._box and line.lstrip().startswith("---"):
            box, self._box = self._box, {}
            if any(names.role(label) in ("counter", "epoch") for label in box):
                self._recorder.add(self._recorder.layout(tuple(box), "text"), tuple(box.values()))
        return False


def _heading(fields: list[Field], line: str) -> _Heading | None:
    labels = [each.name for each in fields]
    roles = best_of_each_role(labels)
    counts = [fields[roles[role]] for role in ("epoch", "counter") if role in roles]
    if not counts or any(label == "bar" or "loss" in names.words(label) for label in labels):
        return None
    if any(count.name.lower().endswith("s") for count in counts):
        return None  # `epochs: 90` is a setting.
    if _NOT_A_HEADING.search(line, max(0, min(count.start for count in counts) - 30)):
        return None
    epoch, time = roles.get("epoch"), roles.get("time") if "timestamp" in labels else None
    epochs = epoch + 1 if epoch is not None and labels[epoch + 1 :][:1] == ["/"] else None
    return epoch, epochs, roles.get("counter"), time
