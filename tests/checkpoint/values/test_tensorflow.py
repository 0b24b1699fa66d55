"""TensorFlow's checkpoints and SavedModels."""

import pytest

from tests.support.values import GRID, SAMPLES, fingerprint, values


def test_every_type_and_the_slots_of_an_optimizer_of_any_name():
    found = fingerprint(SAMPLES / "tf_slots")
    assert all(values(found)[kind] == GRID.tolist() for kind in ("bfloat16", "float16", "float32", "float64"))
    slots = found.samples_of("optimizer")
    assert list(slots) == ["optimizer/solver/net/m", "optimizer/solver/net/v"]
    assert slots["optimizer/solver/net/v"].values == pytest.approx(GRID.ravel() ** 2 / 1000, rel=1e-4)
    assert found.numbers["step"] == 7


def test_keras_3_keeps_weights_and_nameless_slots_in_its_optimizer():
    found = fingerprint(SAMPLES / "tf_keras")
    assert [each.values.tolist() for each in found.samples_of("weights").values()] == [list(range(6))]
    slots = {name[-1]: each.values[0] for name, each in found.samples_of("optimizer").items()}
    assert slots == pytest.approx({"m": 0.2, "v": 0.004}, rel=1e-4)
    assert found.numbers_of("optimizer")["optimizer/_iterations"] == 1


def test_a_saved_model():
    assert values(fingerprint(SAMPLES.parent / "saved_model")) == {"w": [1, 2]}


def test_the_count_of_saves_is_no_counter():
    assert fingerprint(SAMPLES.parent / "tensorflow").numbers == {"step": 10}
