"""Spark MLlib: `metadata/`, then the data, each a job's output that ends with an empty `_SUCCESS`."""

import json
import re
import zlib

from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats.facts import Facts
from chaosmltrain.saves.reading import File, Incomplete
from chaosmltrain.storage.base import Entry

# What a model must have besides its metadata, where that is not `data`.
_OUTPUTS = {
    "ALSModel": ("userFactors", "itemFactors"),
    "MatrixFactorizationModel": ("data/user", "data/product"),
    "DistributedLDAModel": ("oldModel",),
    "CrossValidatorModel": ("bestModel",),
    "TrainValidationSplitModel": ("bestModel",),
    "OneVsRestModel": ("model_0",),
    "PipelineModel": (),
}
_PARQUET_MAGIC = (b"PAR1", b"PARE")


def recognise(folder: Folder) -> bool:
    metadata = folder.children.get("metadata")
    return bool(metadata and metadata.is_dir and folder.matching(r"metadata/(part-|_SUCCESS|_temporary/).*"))


def examine(folder: Folder) -> Facts:
    files = folder.matching(r"(.*/)?part-[^/]*")
    outputs = sorted({"metadata/", *(re.split(r"(?:_temporary/|part-)", name)[0] for name in files)})
    markers = [folder.require(f"{output}_SUCCESS") for output in outputs]
    for output in outputs:
        if f"/{output}".endswith("/metadata/"):
            _check_model(folder, output.removesuffix("metadata/"))

    def check(name: str) -> None:
        with folder.reader.open(folder.files[name]) as file:
            if name.endswith(".parquet"):
                if file.tail(4) not in _PARQUET_MAGIC:
                    raise Incomplete(f"{name} is cut off before its footer")
                file.require(0, file.number(file.size - 8, 4) + 12)
            sums = folder.files.get(f"{name.removesuffix(file.name)}.{file.name}.crc")
            if sums and folder.reader.full:
                _verify(file, sums)

    folder.reader.each(check, [name for name in files if "_temporary/" not in name], folder.is_remote)
    return Facts("spark", holds={"weights"}, saved_at=max(marker.modified for marker in markers))


def _check_model(folder: Folder, prefix: str) -> None:
    parts = folder.matching(re.escape(prefix) + "metadata/part-.*").values()
    if not (part := next((entry for entry in parts if entry.size), None)):
        raise Incomplete(f"{prefix}metadata holds nothing")
    with folder.reader.open(part) as file:
        metadata = json.loads(file.whole())
        package, _, kind = metadata["class"].rpartition(".")
        has_data = package.startswith("org.apache.spark") and kind.endswith("Model")
        needed = [re.escape(name) for name in _OUTPUTS.get(kind, ("data",) if has_data else ())]
        stages = metadata.get("paramMap", {}).get("stageUids", [])
        needed += [rf"stages/\d+_{re.escape(stage)}" for stage in stages]
    for output in needed:
        if not folder.matching(rf"{re.escape(prefix)}{output}/(.*/)?part-[^/]*"):
            shown = output.replace(r"\d+", "*").replace("\\", "")
            raise Incomplete(f"it lacks {prefix}{shown}")


def _verify(file: File, sums_entry: Entry) -> None:
    """Hadoop's local file system keeps a CRC-32 of every few hundred bytes in a hidden file."""
    with file.reader.open(sums_entry) as sums:
        width = int.from_bytes(sums.at(4, 4))
        file.confirm(sums.size == 8 + 4 * -(-file.size // width))
        for index, start in enumerate(range(0, file.size, width)):
            crc = zlib.crc32(b"".join(file.chunks(start, min(width, file.size - start))))
            file.confirm(crc == int.from_bytes(sums.at(8 + 4 * index, 4)))
        sums.confirm(True)
