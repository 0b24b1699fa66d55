"""The Hugging Face Trainer, which writes straight into `checkpoint-N` and ends with `trainer_state.json`."""

import re

from chaosmltrain.saves import names
from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import contents
from chaosmltrain.saves.formats.facts import Facts, counter
from chaosmltrain.saves.model import NO_WEIGHTS
from chaosmltrain.saves.reading import Incomplete
from chaosmltrain.storage.base import Entry

STATE = "trainer_state.json"
CONFIG = r"(adapter_)?config\.json"

# The state holds the whole loss history. Past this size, only its two ends are read.
_MAX_PARSED_BYTES = 1_000_000


def recognise(folder: Folder) -> bool:
    if STATE in folder.children:
        return True
    if not re.fullmatch(r"checkpoint-\d+", names.parse(folder.name).final):
        return False
    if "training_args.bin" in folder.children:
        return True
    # A script that calls `save_pretrained` leaves the same as a Trainer that was killed early.
    if not folder.has(CONFIG):
        return False
    return not folder.earlier() or any(STATE in other.children for other in folder.earlier())


def examine(folder: Folder) -> Facts:
    state = folder.require(STATE)
    facts = Facts("huggingface", _step(folder, state), saved_at=state.modified)
    facts.absorb(contents.examine(folder))
    if "weights" not in facts.holds:
        raise Incomplete(NO_WEIGHTS)
    if "scheduler.pt" in folder.files and "optimizer" not in facts.holds:
        raise Incomplete("it lacks optimizer.pt")
    return facts


def _step(folder: Folder, state: Entry) -> int | None:
    with folder.reader.open(state) as file:
        if file.size > _MAX_PARSED_BYTES and not folder.reader.full:
            step = re.search(rb'\n  "global_step": (\d+),', file.head(8192))
            if step and file.tail(8).rstrip().endswith(b"\n}"):
                return int(step[1])
    return counter(folder.reader.json(state), ["global_step"])
