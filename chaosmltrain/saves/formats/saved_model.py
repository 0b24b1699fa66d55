"""A TensorFlow SavedModel: a checkpoint in `variables/`, then the graph in `saved_model.pb`."""

from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import tensorflow
from chaosmltrain.saves.formats.facts import Facts
from chaosmltrain.saves.reading import File, Incomplete
from chaosmltrain.storage.protobuf import varint

_VERSION_TAG, _GRAPH_TAG = 0x08, 0x12


def recognise(folder: Folder) -> bool:
    variables = "variables" in folder.children and folder.matching(r"variables/variables[._].*")
    return folder.has(r"saved_model\.pb(txt)?") or bool(variables)


def examine(folder: Folder) -> Facts:
    graph = folder.files.get("saved_model.pbtxt") or folder.require("saved_model.pb")
    with folder.reader.open(graph) as file:
        if not (file.tail(16).rstrip().endswith(b"}") if graph.name.endswith("txt") else _has_graph(file)):
            raise Incomplete(f"{graph.name} holds no whole graph")
    facts = Facts("saved_model", saved_at=graph.modified, name_counts_steps=not folder.name.isdigit())
    facts.absorb(tensorflow.examine(folder, "variables/variables"))
    return facts


def _has_graph(file: File) -> bool:
    """Steps over the graphs, which can be large, by their lengths."""
    position, graphs = 0, 0
    for _ in range(1000):
        if position == file.size:
            return graphs > 0
        head = file.at(position, min(11, file.size - position))
        value, used = varint(head, 1)
        if head[0] not in (_VERSION_TAG, _GRAPH_TAG):
            break
        length = used + (value if head[0] == _GRAPH_TAG else 0)
        file.require(position, length)
        position, graphs = position + length, graphs + (head[0] == _GRAPH_TAG)
    return False
