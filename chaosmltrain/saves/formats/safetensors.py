"""safetensors: a header's length, a JSON header, then exactly the data that it describes."""

import json

from chaosmltrain.saves.formats.facts import Facts, counter, part_named, parts_of_tensors
from chaosmltrain.saves.reading import File, Incomplete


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
    holds = parts_of_tensors(header) | {part for key in metadata if (part := part_named(key))}
    return Facts("safetensors", counter(metadata), counter(metadata, ["epoch"]), holds)
