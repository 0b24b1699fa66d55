"""A boosted model only adds trees, so the later one must begin with those of the earlier one."""

from chaosmltrain.activity.messages import counted
from chaosmltrain.checkpoint.state.crossing import Crossing
from chaosmltrain.evidence.parts import Parts, absent, kept, lost


def check(crossing: Crossing) -> Parts:
    start, end = crossing.across.start, crossing.across.end
    old, new = start.content.trees, end.content.trees
    if not (old and new):
        return {}
    same = next((n for n, (one, other) in enumerate(zip(old, new, strict=False)) if one != other), len(new))
    if same >= len(old):
        weights = kept(f"{end.name} begins with the {counted(len(old), 'tree')} of {start.name}.")
    else:
        told = f"{end.name} begins with only {same} of the {counted(len(old), 'tree')} of {start.name}."
        weights = lost("weights_not_restored", told)
    return {"weights": weights, "optimizer": absent("A boosted model has no optimizer.")}
