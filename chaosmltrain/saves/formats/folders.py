"""The formats that have a folder for each checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass

from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import (
    contents,
    deepspeed,
    huggingface,
    megatron,
    nemo,
    orbax,
    saved_model,
    spark,
)
from chaosmltrain.saves.formats.facts import Facts


@dataclass(frozen=True)
class Format:
    name: str
    # Also true of an unfinished one, as far as that can be told.
    recognise: Callable[[Folder], bool]
    examine: Callable[[Folder], Facts]
    # Whether `examine` can tell that no more files are to come.
    knows_its_files: bool = True


FORMATS = (
    Format("huggingface", huggingface.recognise, huggingface.examine),
    Format("orbax", orbax.recognise, orbax.examine),
    Format("saved_model", saved_model.recognise, saved_model.examine),
    Format("spark", spark.recognise, spark.examine),
    Format("deepspeed", deepspeed.recognise, deepspeed.examine, knows_its_files=False),
    Format("megatron", megatron.recognise, megatron.examine),
    Format("nemo", nemo.recognise, contents.examine),
    Format("dcp", lambda folder: folder.has(r".*\.distcp"), contents.examine),
)


def format_of(folder: Folder) -> Format | None:
    return next((candidate for candidate in FORMATS if candidate.recognise(folder)), None)
