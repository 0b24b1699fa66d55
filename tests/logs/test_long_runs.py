"""Long runs of similar lines are taken together, which must give what taking them one by one gives."""

import hashlib
import json
import uuid

import pytest

from tests.support.logs import append, everything, losses, read, reader, steps

RUN = range(1, 161)
LINES = [
    ("step N loss L lr 1.0e-3", "step N loss -L lr 1e-3"),
    ("\u2588 epoch 1 \u00e9 step N/900 loss L", "\u2588 epoch 1 step N/900 loss 0.1.2"),
    ("step N loss1 L", "step N loss2 L"),
    ('{"step": N, "loss": L, "lr": 0.1}', '{"step": N, "loss": L, "lr2": 0.2}'),
    ('{"step": N, "loss": L, "lr": 0.1}', '{"step": N, "loss": 0.1.2, "lr": 0.1}'),
    ('{"step": N, "loss": L, "lr": 0.1}', '{"step": N, "loss": , "lr": 0.1}'),
    ('{"step":N,"train":{"loss":L,"lr":0.1}}', '{"step":N,"train":{"loss":L,"lr":0.1} }'),
    ('{"step": N, "mode": "val", "loss": L}', '{"step": N, "mode": "vale", "loss": L}'),
    ('{"step": N, "note": "a, b", "loss": [L]}', '{"step": N, "note": "a, b", "loss": [L]}'),
    ('{"loss": 9, "step": N, "none": {}, "loss": L}', '{"loss": 9, "step": N, "none": {}, "loss": L}'),
]


@pytest.mark.parametrize(("usual", "odd"), LINES)
def test_a_run_of_lines_reads_as_its_lines_do(usual, odd, monkeypatch):
    one_by_one = reader("log")
    append("log", usual.replace("N", "0").replace("L", "3").replace('"val"', '"train"') + "\n")
    for step in RUN:
        append(
            "log", (odd if step == 120 else usual).replace("N", str(step)).replace("L", f"{20 / step:.3f}")
        )
        append("log", "\n")
        history = one_by_one.read()
    # The first piece teaches the reader the line, and later ones are taken as runs.
    monkeypatch.setattr("chaosmltrain.logs.sources.follow._PIECE_BYTES", 1500)
    assert everything(read("log")) == everything(history)


@pytest.mark.parametrize("unique", [bytes.hex, lambda digest: uuid.UUID(bytes=digest[:16])])
@pytest.mark.parametrize("as_json", [False, True])
def test_lines_that_each_carry_a_hash(unique, as_json):
    run = range(1, 400)
    lines = [f"sample={unique(hashlib.sha256(bytes(n)).digest())} step {n} loss {1 / n}" for n in run]
    append("log", "".join((json.dumps({"msg": line}) if as_json else line) + "\n" for line in lines))
    history = read("log")
    assert (steps(history), losses(history)) == ([list(run)], [[1 / n for n in run]])
