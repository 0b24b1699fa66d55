"""The samples are Keras's own, from samples/make_keras.py."""

import json
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from chaosmltrain.checkpoint.probes import latest_checkpoint
from chaosmltrain.saves import roles
from chaosmltrain.saves.formats import keras_optimizers
from chaosmltrain.saves.formats.hdf5 import Hdf5
from chaosmltrain.saves.model import Checkpoint
from chaosmltrain.saves.reading import File, Reader
from chaosmltrain.saves.values.fingerprint import take
from chaosmltrain.storage.local import LocalStore

SAMPLES = Path(__file__).parent / "samples" / "keras"
WRITTEN = json.loads((SAMPLES / "written.json").read_text())
TRAINED = ("net_bn_gamma", "net_bn_beta", "net_dense_kernel")


def fingerprint(path):
    store = LocalStore()
    return take(Checkpoint(path.name, str(path), "keras", 0, (store.stat(str(path)),)), store)


def values(samples):
    return sorted(sample.values.tolist() for sample in samples)


@pytest.mark.parametrize("name", WRITTEN)
def test_the_values_are_what_keras_wrote_and_each_is_in_its_part(name):
    found, written = fingerprint(SAMPLES / name), WRITTEN[name]
    weights, optimizer = found.samples_of(roles.WEIGHTS), found.samples_of(roles.OPTIMIZER)

    def of(*keys):
        return sorted(written[key] for key in keys if key in written)

    assert (found.problem, found.tensors) == (None, found.samples.keys())
    assert values(weights.values()) == of("gamma", "beta", "moving_mean", "moving_variance", "kernel")
    buffers = (sample for key, sample in weights.items() if roles.is_buffer(key))
    assert values(buffers) == of("moving_mean", "moving_variance")
    for slot, suffix in (("m", "momentum"), ("v", "velocity")):
        moments = (sample for key, sample in optimizer.items() if slot in roles.keys_of(key))
        assert values(moments) == of(*(f"{variable}_{suffix}" for variable in TRAINED))
    averages = found.samples_of(roles.AVERAGE).values()
    assert values(averages) == of(*(f"{variable}_average" for variable in TRAINED))
    numbers = found.numbers_of(roles.OPTIMIZER)
    assert [value for key, value in numbers.items() if roles.is_counter(key)] == [6]
    rates = [[value] for key, value in numbers.items() if key.endswith("learning_rate")]
    assert rates == of("learning_rate")


def test_the_configuration_gives_the_rates():
    assert fingerprint(SAMPLES / "adam.keras").numbers["optimizer/beta_2"] == 0.98
    assert fingerprint(SAMPLES / "sgd.keras").numbers["optimizer/momentum"] == 0.8


def test_a_loss_scaler_is_a_part_of_its_own():
    path = SAMPLES / "scaled.weights.h5"
    scaler = fingerprint(path).numbers_of(roles.SCALER)
    assert (scaler["scaler/scale"], scaler["scaler/_growth_tracker"]) == (2**15, 6)
    assert latest_checkpoint(str(path))["step"] == 6


def test_slots_keep_their_names_when_the_listing_is_cut_short():
    path, asked = SAMPLES / "scaled.weights.h5", Counter()

    def after_one_node(group):
        asked[group] += 1
        return asked[group] > 1

    content = Hdf5(File(Reader(LocalStore()), LocalStore().stat(str(path))))
    group = next(each for each in content.groups(after_one_node, "inner") if "inner" in each.path)
    assert len(group.tensors) < group.size == 11
    variables = {int(name): tensor for name, tensor in group.tensors.items()}
    described = {"class_name": "AdamW", "config": {"amsgrad": True}}
    named = keras_optimizers.numbered("optimizer/inner_optimizer", variables, group.size, described)
    slots, whole = {name: tensor for name, tensor in named if tensor.shape}, fingerprint(path).samples
    assert slots
    assert all(each.read(0, each.size) == whole[name].values.tobytes() for name, each in slots.items())


def test_an_archive_that_was_packed_again_stays_unread(tmp_path):
    path = tmp_path / "model.keras"
    with zipfile.ZipFile(SAMPLES / "adam.keras") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name), zipfile.ZIP_DEFLATED)
    assert "one plain HDF5 file" in fingerprint(path).problem


@pytest.mark.parametrize("name", ["adam.keras", "scaled.weights.h5", "legacy.h5"])
def test_damage_only_leaves_things_unread(tmp_path, name):
    whole, path = (SAMPLES / name).read_bytes(), tmp_path / name
    used = [at for at, byte in enumerate(whole) if byte]

    @settings(max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(used), st.binary(max_size=8))
    def check(at, patch):
        path.write_bytes(whole[:at] + patch + whole[at + len(patch) :] if patch else whole[:at])
        found = fingerprint(path)
        assert found.samples or found.problem

    check()
