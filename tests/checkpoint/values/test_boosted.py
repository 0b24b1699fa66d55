"""XGBoost and LightGBM: three classes, with DART, saved after two rounds and resumed for a third."""

import json

import pytest

from chaosmltrain.checkpoint.probes import latest_checkpoint, list_checkpoints
from tests.support.checkpoints import write
from tests.support.values import SAMPLES, fingerprint, fingerprint_anyway

JSON, UBJSON, TEXT, LATER_TEXT = (
    (SAMPLES / name).read_bytes()
    for name in ("xgboost_2.json", "xgboost_3.ubj", "lightgbm_2.txt", "lightgbm_3.txt")
)
STRAYS = {"train_9.txt": "tree\n", "model_card.txt": "", "step_9.json": "{}", "model.json": '{"learner": 1}'}


@pytest.mark.parametrize("pair", [(JSON, UBJSON), (TEXT, LATER_TEXT)], ids=["xgboost", "lightgbm"])
def test_a_resumed_model_begins_with_the_same_trees(pair):
    write(".", dict(zip("ab", pair, strict=True)))
    old, new = fingerprint("a").trees, fingerprint("b").trees
    assert (len(old), len(new), new[:6]) == (6, 9, old)
    assert len(set(new)) > 2


@pytest.mark.parametrize(
    ("name", "content", "kind", "rounds"),
    [
        ("model_{}.json", JSON, "xgboost", 2),
        ("model_{}.ubj", UBJSON, "xgboost", 3),
        ("{}.model", UBJSON, "xgboost", 3),
        ("checkpoint_{}/model.json", JSON, "xgboost", 2),
        ("model.txt.snapshot_iter_{}", TEXT, "lightgbm", 2),
        ("model-{}.txt", TEXT, "lightgbm", 2),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_whole_and_torn_among_other_files(name, content, kind, rounds):
    write("job", STRAYS | {name.format(1): content})
    found = latest_checkpoint("job", settle=0)
    assert [found[key] for key in ("status", "format", "step", "holds")] == [
        "pass",
        kind,
        rounds,
        ["weights"],
    ]
    for length in (0, 5, 100, len(content) // 2, len(content) - 3):
        write("job", {name.format(2): content[:length]})
        found = latest_checkpoint("job", settle=0)
        assert (found["status"], found["incomplete"]) == ("fail", [name.format(2).partition("/")[0]])


def test_a_first_save_that_is_torn():
    (torn,) = list_checkpoints(write("job", {"model.json": JSON[:900]}))["checkpoints"]
    assert (torn["format"], torn["complete"]) == ("xgboost", False)


def test_other_files_alone_are_no_checkpoints():
    assert list_checkpoints(write("job", STRAYS))["checkpoints"] == []


def test_a_model_from_before_xgboost_2_counts_its_rounds_by_its_outputs():
    write("job", {"model.json": JSON.replace(b"iteration_indptr", b"other")})
    assert latest_checkpoint("job")["step"] == 2


def test_layout_does_not_change_a_digest_and_a_split_does():
    changed = JSON.replace(b'"split_indices":[', b'"split_indices":[1', 1)
    write(".", {"a": JSON, "spaced": json.dumps(json.loads(JSON), indent=1), "changed": changed})
    assert fingerprint("a").trees == fingerprint("spaced").trees != fingerprint_anyway("changed").trees
