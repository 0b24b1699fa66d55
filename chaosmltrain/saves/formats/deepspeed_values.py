"""DeepSpeed's states, under names that say which part each belongs to."""

import re

from chaosmltrain.saves.formats.leaves import Leaves, Tensor, joined

# The group tells the files of one save apart.
STATES = re.compile(r"(?:bf16_)?(\w*mp_rank_\d+)_(?:model|optim)_states\.pt")

_SCALER = {
    **{"cur_scale": "scale", "scale_factor": "growth_factor", "scale_window": "growth_interval"},
    **{"cur_iter": "cur_iter", "last_overflow_iter": "last_overflow"},
}
_WRAPPERS = re.compile(r"^optimizer(_state_dict)?/((optimizer_state_dict|base_optimizer_state)/)?")
# The weights in full precision. With ZeRO-3 there are no others.
_MASTERS = re.compile(r"(single_partition_of_fp32_groups|fp32_flat_groups|fp32_groups(_flat)?)/(.*)")
_LAYOUT = re.compile(
    r"(^|/)(ds_config|\w*param_shapes|\w*paddings|partition_count|param_slice_mappings|frozen_param_fragments"
    r"|ds_zero_partition_groups|universal_checkpoint_info|zero_stage)(/|$)"
)


def renamed(rank: str, leaves: Leaves) -> Leaves:
    """A rank's partition holds other elements once the ranks change in number, so it gets another name."""
    found = dict(leaves)
    counts = {n for name, n in found.items() if "/partition_count" in name and isinstance(n, float)}
    partition = rank + "".join(f"_of_{count:.0f}" for count in sorted(counts)[:4])
    for name, leaf in found.items():
        inner = _WRAPPERS.sub("", name)
        if _LAYOUT.search(name):
            continue
        if inner == name:
            yield joined(rank, name), leaf
        elif own := _SCALER.get(inner.removeprefix("loss_scaler/")):
            yield joined(rank, "loss_scaler", own), leaf
        elif master := _MASTERS.fullmatch(inner):
            yield joined(partition, "model/fp32", master[3]), leaf
        elif not inner.startswith("loss_scaler/"):
            yield joined(partition, "optimizer", inner), leaf
            is_number = not isinstance(leaf, Tensor) or leaf.size == 1
            if counts and is_number and re.fullmatch(r"(state|param_groups)/0/step", inner):
                yield "optimizer/step", leaf  # The same on every rank, however many there are.
