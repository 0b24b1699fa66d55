"""safetensors: a header's length, a JSON header, then exactly the data that it describes."""

import json
import re
from typing import Any

from chaosmltrain.saves.formats.facts import Facts, counter
from chaosmltrain.saves.formats.leaves import Leaves, flattened, stored
from chaosmltrain.saves.reading import File, Incomplete
from chaosmltrain.saves.roles import held

_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint"}


def begins_as_safetensors(file: File) -> bool:
    return file.head(10)[5:] in (b'\0\0\0{"', b"\0\0\0{}")


def examine(file: File) -> Facts:
    length = file.number(0, 8)
    header = json.loads(file.at(8, length))
    metadata = header.pop("__metadata__", None) or {}
    end = 0
    for start, stop in sorted(tensor["data_offsets"] for tensor in header.values()):
        if start != end or stop < start:
            raise Incomplete(f"the header of {file.name} is damaged")
        end = stop
    if 8 + length + end != file.size:
        raise Incomplete(f"{file.name} has {file.size} bytes where its header needs {8 + length + end}")
    holds = held(header, (name for name, leaf in _notes(metadata) if isinstance(leaf, float)))
    return Facts("safetensors", counter(metadata), counter(metadata, ["epoch"]), holds)


def leaves(file: File) -> Leaves:
    length = file.number(0, 8)
    header = json.loads(file.at(8, length))
    yield from _notes(header.pop("__metadata__", None) or {})
    for name, tensor in header.items():
        kind = re.sub(r"^(F|BF|I|U)(?=\d+$)", lambda found: _KINDS[found[1]], tensor["dtype"]).lower()
        yield name, stored(file, 8 + length + tensor["data_offsets"][0], tensor["shape"], kind)


def _notes(metadata: dict[str, str]) -> Leaves:
    """Only text may stand there, so trainers write their counters and small states as JSON."""

    def parsed(text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            return text

    return flattened({key: parsed(str(text)) for key, text in metadata.items()})
