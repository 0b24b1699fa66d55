"""DeepSpeed: a folder of model states, then each rank's optimizer shard. `latest`, beside it, commits it."""

from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import contents
from chaosmltrain.saves.formats.facts import Facts
from chaosmltrain.saves.reading import Incomplete


def recognise(folder: Folder) -> bool:
    return folder.has(r".*mp_rank_\d+_(model|optim)_states\.pt")


def examine(folder: Folder) -> Facts:
    if not folder.has(r".*mp_rank_\d+_model_states\.pt"):
        raise Incomplete("it lacks the model states")
    return contents.examine(folder)
