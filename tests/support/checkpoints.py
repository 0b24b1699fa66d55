"""Build checkpoint files of any size or shape. Those in tests/checkpoint/samples are the real thing."""

import io
import json
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import google_crc32c


@dataclass(eq=False)
class Tensor:
    elements: int = 4


def torch_file(content=None, **more):
    """By default the weights and an optimizer, with `more` beside them."""
    if content is None:
        content = {"model": {"0.weight": Tensor()}, "optimizer": {"state": {}, "param_groups": [{"lr": 0.1}]}}
    tensors, pickled, archive = [], io.BytesIO(), io.BytesIO()

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, Tensor):
                return None
            tensors.append(value)
            return ("storage", "torch FloatStorage", str(len(tensors) - 1), "cpu", value.elements)

    Pickler(pickled, 2).dump(content | more)
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(zipfile.ZipInfo("archive/data.pkl"), pickled.getvalue())
        for key, tensor in enumerate(tensors):
            file.writestr(zipfile.ZipInfo(f"archive/data/{key}"), b"\1" * 4 * tensor.elements)
    return archive.getvalue()


def safetensors_file(names=("0.weight",), size=16, **metadata):
    header = {
        name: {"dtype": "U8", "shape": [size], "data_offsets": [index * size, (index + 1) * size]}
        for index, name in enumerate(names)
    }
    encoded = json.dumps(header | {"__metadata__": {k: str(v) for k, v in metadata.items()}}).encode()
    return len(encoded).to_bytes(8, "little") + encoded + b"\1" * size * len(names)


def dcp_files(ranks=2, tensors=2, size=16):
    keys = [f"model.layers.{index}.weight" for index in range(tensors)]
    shards = [f"__{rank}_0.distcp" for rank in range(ranks)]
    places = {
        (key, shard): SimpleNamespace(relative_path=shard, offset=index * size, length=size)
        for shard in shards
        for index, key in enumerate(keys)
    }
    metadata = SimpleNamespace(state_dict_metadata=dict.fromkeys(keys), storage_data=places)
    return dict.fromkeys(shards, b"\1" * size * tensors) | {".metadata": pickle.dumps(metadata)}


def tensorflow_files(prefix, shards=2, size=16):
    """One tensor in each shard."""
    data = b"\1" * size

    def block(rows):
        body = b"".join(b"\0" + _varint(len(k)) + _varint(len(v)) + k + v for k, v in rows)
        body += bytes(4) + (1).to_bytes(4, "little") + b"\0"
        return body + _masked_crc(body)

    def entry(shard):
        return b"\x08\x01\x18" + _varint(shard) + b"\x28" + _varint(size) + b"\x35" + _masked_crc(data)

    rows = block([(b"", b"\x08" + _varint(shards)), *((b"w%05d" % n, entry(n)) for n in range(shards))])
    index = block([(b"x", b"\0" + _varint(len(rows) - 5))])
    footer = (b"\0\0" + _varint(len(rows)) + _varint(len(index) - 5)).ljust(40, b"\0")
    files = {f"{prefix}.data-{shard:05d}-of-{shards:05d}": data for shard in range(shards)}
    return files | {f"{prefix}.index": rows + index + footer + bytes.fromhex("57fb808b247547db")}


def _varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _masked_crc(data):
    crc = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def within(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def write(root, files):
    """A name that ends with a slash is an empty folder."""
    for name, content in files.items():
        path = Path(root, name)
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(root)
