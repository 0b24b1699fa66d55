"""DeepSpeed's model states and ZeRO shards."""

import pytest

from tests.support.checkpoints import torch_file, write
from tests.support.values import SAMPLES, fingerprint, fingerprint_anyway


def elements(samples, ending):
    return [value for name in sorted(samples) if ending in name for value in samples[name].values.tolist()]


@pytest.mark.parametrize("name", ["zero1_on_1", "zero3_on_1", "zero3_on_2"])
def test_each_part_is_found(name):
    found = fingerprint(SAMPLES / name)
    assert elements(found.samples_of("weights"), "/fp32/") == [0, 1, 2, 3]
    moments = elements(found.samples_of("optimizer"), "/exp_avg_sq")
    assert moments == pytest.approx([4 * (1 - 0.999**3)] * 4, rel=1e-4)
    assert found.numbers_of("optimizer")["optimizer/step"] == 3
    assert {n for name, n in found.numbers_of("scheduler").items() if name.endswith("/last_epoch")} == {3}
    assert found.numbers_of("scaler")["zero_pp_rank_0_mp_rank_00/loss_scaler/scale"] == 1


def test_partitions_of_another_world_size_have_other_names():
    one, two = (fingerprint(SAMPLES / f"zero3_on_{ranks}") for ranks in (1, 2))
    assert not one.tensors & two.tensors
    assert one.numbers_of("scheduler").keys() <= two.numbers.keys()


def test_stage_two():
    found = fingerprint(SAMPLES.parent / "deepspeed")
    weights = found.samples_of("weights")
    assert elements(weights, "/fp32/") == elements(weights, "/weight") + elements(weights, "/bias")


def test_without_zero_the_scaler_is_in_the_model_states():
    inner = {"state": {0: {"step": 9}}}
    optimizer = {"cur_scale": 8.0, "last_overflow_iter": 2, "optimizer_state_dict": inner}
    found = fingerprint_anyway(write("a", {"mp_rank_00_model_states.pt": torch_file(optimizer=optimizer)}))
    assert sorted(found.numbers_of("scaler").values()) == [2, 8]
    assert found.numbers_of("optimizer") == {"mp_rank_00/optimizer/state/0/step": 9}
