"""Damage and excess give a history or one clear sentence, and pieces read like the whole."""

import gzip
import random
import shutil
import struct
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from chaosmltrain.activity.messages import Missing, Problem
from chaosmltrain.logs import limits
from tests.support.gcs import gcs  # noqa: F401
from tests.support.logs import append, checksum, event, everything, read, reader

SAMPLES = Path(__file__).parent / "samples"
RUN = [*range(1, 90), *range(60, 130)]
WRITTEN = {
    "ranks.log": "".join(
        f"[rank{rank}]:2024-03-01 10:00:{n % 60:02},5 Epoch [{n // 25}][{n % 25}/25] loss {1 / n} ✓\r\n"
        for n in RUN
        for rank in (0, 1)
    ).encode(),
    "sparse.csv": ("lr,step,loss\n" + "".join(f"{n}e-4,{n},\n,{n},{1 / n}\n" for n in RUN)).encode("utf-16"),
    "dense.csv": (
        "time,step,loss\n" + "".join(f"2024-03-01 10:00:00.{n:03},{n},{1 / n}\n" for n in RUN)
    ).encode(),
    "log.jsonl.gz": gzip.compress(
        "".join(f'{{"step": {n}, "loss": {1 / n}}}\n' for n in RUN).encode(), mtime=0
    ),
    "events": b"".join(event(n, {"loss": 1 / n}) + event(n, {"lr": n}) for n in RUN),
}
REAL = [path for path in sorted(SAMPLES.rglob("*")) if path.is_file() and path.name[0] != "."]
LOGS = WRITTEN | {
    str(path.relative_to(SAMPLES)): path.read_bytes()
    for path in REAL
    if path.suffix != ".gz" and "validation" not in path.parts
}


def place(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path(name)


def check_invariants(history):
    assert history.attempts
    for attempt in history.attempts:
        assert len(attempt) > 0
        assert attempt.steps.dtype == np.int64
        assert (np.diff(attempt.steps) > 0).all()


@pytest.mark.parametrize("in_drill", [True, False])
@pytest.mark.parametrize("name", LOGS)
def test_pieces_read_like_the_whole(name, in_drill):
    data, log, seen = LOGS[name], reader(place(name)), []
    cuts = sorted([1, 2, 5, *random.Random(f"{name}{in_drill}").sample(range(len(data)), 25)])
    for start, stop in zip([0, *cuts], [*cuts, len(data)], strict=True):
        append(name, data[start:stop])
        with suppress(Missing):
            seen.append(log.read(in_drill))
    assert everything(seen[-1]) == everything(read(name))
    for earlier in seen if in_drill else ():
        for before, now in zip(earlier.attempts, seen[-1].attempts, strict=False):
            assert before.steps.tolist() == now.steps[: len(before)].tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rounds", [4, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [*LOGS, "mlflow.db"])
def test_any_truncation_or_flipped_byte_is_read_or_explained(name, rounds):
    data = LOGS.get(name) or gzip.decompress((SAMPLES / "mlflow.db.gz").read_bytes())
    chance = random.Random(f"{name}{rounds}")
    for _ in range(rounds):
        damaged = bytearray(data[: chance.choice([len(data), chance.randrange(1, len(data))])])
        for _ in range(chance.choice([0, 1, 30])):
            damaged[chance.randrange(len(damaged))] ^= 1 << chance.randrange(8)
        place(name).write_bytes(damaged)
        try:
            check_invariants(read(name))
        except Problem as problem:
            assert name in str(problem)
            assert "\n" not in str(problem)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "value", ["1e400", "-1e30", "NaN", "null", '"x"', "[]", "[[1]]", "true", "9" * 400, "{}"]
)
@pytest.mark.parametrize("name", ["step", "epoch", "loss", "lr", "time", "rank", "mode"])
def test_absurd_values_break_nothing(name, value):
    cells = {"step": "3", "epoch": "1", "loss": "1", "lr": "1", "time": "1", "rank": "0", "mode": '"a"'}
    for changes in ({"step": "1"}, {name: value}, {"epoch": "2"}, {name: value}, {"epoch": "3"}):
        append("log", "{" + ", ".join(f'"{key}": {cell}' for key, cell in (cells | changes).items()) + "}\n")
    check_invariants(read("log"))


def test_a_record_that_claims_a_huge_length_allocates_nothing():
    length = struct.pack("<Q", 2**60)
    append("events", length + checksum(length))
    tracemalloc.start()
    with pytest.raises(Problem, match="beyond the limit of 256 MiB"):
        read("events")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < limits.MIB


@pytest.mark.parametrize(
    ("name", "content", "sentence"),
    [
        ("log", lambda: b"x" * (17 * limits.MIB), "a line beyond the limit of 16 MiB"),
        ("log.gz", lambda: gzip.compress(bytes(limits.MIB)) * 99, "beyond the limit of 200 times its size"),
        ("log.gz", lambda: b"\x1f\x8b" + b"rubbish" * 9, "is damaged gzip"),
        (
            "log",
            lambda: "{" + ",".join(f'"m{n}":1' for n in range(20_001)) + "}\n",
            "limit of 20,000 different",
        ),
        ("log.json", lambda: '[{"a":' * 100_000, "nested too deeply"),
        ("log.json", lambda: '{\n "log_history": [', "is not whole JSON"),
        ("log.xlsx", lambda: b"PK\x03\x04" + bytes(99), "is a zip archive"),
        ("log.db", lambda: b"SQLite format 3\0" + b"x" * 999, "as an MLflow database"),
        ("x.tfevents.1", lambda: b"x" * 99, "fails its checksum at byte 0"),
        ("log", lambda: "1,0.5\n2,0.4\n", "set `metric` or `pattern`"),
        ("log", lambda: "", "is empty"),
    ],
)
def test_what_cannot_be_read_is_named_at_every_poll(name, content, sentence):
    append(name, content())
    log = reader(name)
    for _ in range(2):
        with pytest.raises(Problem, match=sentence):
            log.read()


@pytest.mark.slow
def test_too_many_files_are_refused():
    Path("logs").mkdir()
    for number in range(limits.FILES + 1):
        Path(f"logs/{number}.log").touch()
    with pytest.raises(Problem, match="limit of 20,000 log files"):
        read("logs")


@pytest.mark.slow
def test_too_large_a_document_is_refused():
    with open("log.json", "wb") as file:
        file.write(b'{\n "log_history": [')
        file.truncate(limits.DOCUMENT_BYTES + 1)
    with pytest.raises(Problem, match="limit of 256 MiB for one JSON document"):
        read("log.json")


def test_too_large_a_database_is_not_downloaded(gcs):  # noqa: F811
    gcs.put("gs://runs/mlflow.db", b"SQLite format 3\0" + bytes(99), size=str(2**30 + 1))
    with pytest.raises(Problem, match="limit of 1024 MiB for a database"):
        read("gs://runs/mlflow.db")
    assert len(gcs.downloads) == 1


def test_absent_empty_and_denied_are_different_messages(gcs):  # noqa: F811
    Path("empty").mkdir()
    gcs.put("gs://private/a.log", "step 1 loss 1\n")
    gcs.denied.add("private")
    for location, sentence in {
        "absent": "does not exist",
        "empty": "holds no log file",
        "gs://nowhere/a": "(?i)bucket",
        "gs://private/a.log": "(?i)denied|permission",
    }.items():
        with pytest.raises(Problem, match=sentence):
            read(location)


def test_a_damaged_file_in_a_folder_is_not_passed_over():
    shutil.copytree(SAMPLES / "lightning", "logs")
    append("logs/version_1/more.csv.gz", b"\x1f\x8b" + b"rubbish" * 9)
    with pytest.raises(Problem, match=r"more\.csv\.gz"):
        read("logs")
