"""Logs that real frameworks wrote in `samples/`, each killed and resumed, and the same files mistreated."""

import gzip
import json
import shutil
import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from chaosmltrain.activity.messages import Problem
from chaosmltrain.training.probes import training_summary
from tests.support.logs import append, event, everything, losses, nested, read, reader, record, steps

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def database():
    Path("mlflow.db").write_bytes(gzip.decompress((SAMPLES / "mlflow.db.gz").read_bytes()))
    with closing(sqlite3.connect("mlflow.db", isolation_level=None)) as connection:
        yield connection


@pytest.mark.parametrize(
    ("name", "format", "metric", "unit", "spans", "points", "last_loss"),
    [
        ("torch", "tensorboard", "train/loss", "step", [(1, 40), (41, 100)], 100, 0.0412306),
        ("keras_events", "tensorboard", "epoch_loss", "epoch", [(0, 10), (8, 19)], 23, 0.1099453),
        ("hf_nan", "tensorboard", "train/loss", "step", [(5, 55), (45, 100)], 23, 0),
        ("trainer_state.json", "trainer_state", "loss", "step", [(5, 40)], 8, 1.9026512),
        ("hf.log", "text", "loss", "step", [(5, 55), (45, 100)], 23, 1.196),
        ("hf_buffered.log", "text", "loss", "step", [(5, 50), (45, 100)], 22, 1.196),
        ("keras.log", "text", "loss", "epoch", [(1, 11), (9, 20)], 23, 0.1099),
        ("keras.csv", "csv", "loss", "epoch", [(0, 10), (8, 19)], 23, 0.1099453),
        ("lightning", "csv", "train_loss_step", "step", [(1, 55), (41, 99)], 58, 0.0253995),
        ("mlruns", "mlflow", "train/loss", "step", [(1, 57), (41, 100)], 117, 0.0796823),
    ],
)
def test_a_real_log_is_read_with_no_options(name, format, metric, unit, spans, points, last_loss):
    summary = training_summary(str(SAMPLES / name))
    assert [summary[key] for key in ("format", "metric", "step_unit", "points")] == [
        format,
        metric,
        unit,
        points,
    ]
    assert summary["last_loss"] == pytest.approx(last_loss, rel=1e-5)
    assert [(each[0], each[-1]) for each in steps(read(SAMPLES / name))] == spans


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", ["hf.log", "hf_buffered.log"])
def test_the_trainers_bar_gives_the_steps_after_a_capture_in_text_mode(tmp_path, name, newline):
    captured = tmp_path / name
    captured.write_text((SAMPLES / name).read_text(encoding="utf-8"), encoding="utf-8", newline=newline)
    assert steps(read(captured)) == steps(read(SAMPLES / name))


def test_rates_times_and_norms_are_joined_to_the_loss():
    before, after = read(SAMPLES / "hf_nan").attempts
    assert before.learning_rates[:2] == pytest.approx([0.0096, 0.0091])
    assert np.isfinite(before.gradient_norms).all()
    assert np.isposinf(after.gradient_norms).all()
    assert 1e9 < before.times[-1] < after.times[0]


def test_a_database_is_followed_through_its_write_ahead_log(database):
    database.execute("PRAGMA journal_mode=WAL")
    log = reader("mlflow.db")
    history = log.read()
    assert (history.format, history.points, len(history.attempts)) == ("mlflow_sqlite", 117, 2)
    assert log.read() is history
    insert = "INSERT INTO metrics SELECT ?, ?, 1898195766317, run_uuid, 101, ? FROM runs"
    database.execute(insert, ["train/loss", 0, True])
    database.execute(insert, ["lr", 0.25, False])
    last = log.read().attempts[-1]
    assert (last.last_step, last.learning_rates[-1], np.isnan(last.losses[-1])) == (101, 0.25, True)


def test_the_file_store_keeps_the_rate_in_another_file():
    metrics = Path("mlruns/0", "a" * 32, "metrics")
    metrics.mkdir(parents=True)
    (metrics / "loss").write_text("1700000000001 0.9 1\n1700000000001 0.8 2\n1700000009000 0.7 1\n17000")
    (metrics / "lr").write_text("1700000000001 0.1 1\n1700000000001 0.2 2\n1700000009001 0.3 1\n")
    assert [each.learning_rates.tolist() for each in read("mlruns").attempts] == [[0.1, 0.2], [0.3]]


def test_values_logged_with_no_step_are_counted():
    append("events", b"".join(event(0, {"loss": loss}, time=1.7e9 + loss) for loss in (1, 2, 3)))
    assert (read("events").step_unit, steps(read("events"))) == ("point", [[1, 2, 3]])


def test_an_event_may_hold_many_scalars_and_a_tensor_of_doubles():
    append("merged", b"".join(event(n, {"acc": 9, "loss": n, "lr": 0.5}) for n in (0, 127, 128, 2**40)))
    assert steps(read("merged")) == losses(read("merged")) == [[0, 127, 128, 2**40]]
    assert read("merged").attempts[0].learning_rates.tolist() == [0.5] * 4
    tensor = b"\x08\x02" + nested(2, b"") + nested(6, struct.pack("<d", 0.1))
    append("tensor", record(b"\x10\x07" + nested(5, nested(1, nested(1, b"loss") + nested(8, tensor)))))
    assert (steps(read("tensor")), losses(read("tensor"))) == ([[7]], [[0.1]])


@pytest.mark.parametrize("offset", [0, 9, 15, -6, -1])
def test_a_record_that_fails_a_checksum_is_left_out(offset):
    records = [bytearray(event(step, {"loss": 1})) for step in range(1, 6)]
    records[2][offset] ^= 0x10
    append("events", b"".join(records))
    assert steps(read("events")) == [[1, 2, 4, 5]]


def test_events_go_on_after_zeros_left_by_a_crash():
    append("events", event(1, {"loss": 1}) + event(2, {"loss": 1})[:20] + bytes(4096) + event(3, {"loss": 1}))
    assert steps(read("events")) == [[1, 3]]


def test_the_newest_whole_trainer_state_stands_for_a_folder():
    state = json.loads((SAMPLES / "trainer_state.json").read_text())
    for step in (5, 40, 100):
        Path(f"out/checkpoint-{step}").mkdir(parents=True)
        text = json.dumps(
            {"log_history": [row for row in state["log_history"] if row["step"] <= step]}, indent=2
        )
        Path(f"out/checkpoint-{step}/trainer_state.json").write_text(text[:50] if step == 100 else text)
    assert steps(read("out")) == [list(range(5, 41, 5))]
    shutil.copytree(SAMPLES / "hf_nan", "out/runs")
    assert read("out").format == "tensorboard"


@pytest.mark.parametrize(
    "document", [[{"epoch": 1, "loss": 2}, {"epoch": 2, "loss": 1}], {"loss": [2, 1], "val_loss": [9, 9]}]
)
@pytest.mark.parametrize("indent", [None, 2])
def test_a_history_saved_as_one_document(document, indent):
    Path("history.json").write_text(json.dumps(document, indent=indent))
    if isinstance(document, dict):
        Path("history.json").write_text(json.dumps({"epoch": [1, 2], **document}, indent=indent))
    assert (steps(read("history.json")), losses(read("history.json"))) == ([[1, 2]], [[2, 1]])


RUN = [*range(980, 1020), *range(1000, 1030)]
CLEAN = {
    "csv": "step,loss,lr\n" + "".join(f"{n},{3000 / n:.4f},{n}e-6\n" for n in RUN),
    "text": "".join(f"step {n} | loss {3000 / n:.4f} | lr {n}e-6\n" for n in RUN),
    "jsonl": "".join(f'{{"step": {n}, "loss": {3000 / n:.4f}, "lr": {n}e-6}}\n' for n in RUN),
}
ANY_FILE = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "capitals": str.upper,
    "empty rows": lambda text: text.replace("\n", "\n\n  \n"),
    "title": lambda text: "Training loss, run 7\n\n" + text,
    "Latin-1 title": lambda text: ("Durchlauf für März\n" + text).encode("latin-1"),
    "colours": lambda text: "".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in text.splitlines()),
    "progress bar": lambda text: text.replace("\n", "\n\rLoading:  50%|█▌ | 1/2 [00:01<00:01]\r"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip, appended to": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
    "gzip, unfinished": lambda text: gzip.compress(text.encode())[:-8],
    "no last newline": str.rstrip,
    "torn last record": lambda text: text + text.splitlines()[-1].replace("1029", "1030").partition("91")[0],
    "zeros at the end": lambda text: text + "\0" * 999,
    "zeros after a torn line": lambda text: text.replace(
        "\n", "\n" + text.splitlines()[-1][:-9] + "\0" * 99, 1
    ),
}
TABLES = {
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "thousands": lambda text: text.replace(",", ";").replace(".", ",").replace("\n1", "\n1."),
    "quotes": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "spaces": lambda text: text.replace(",", " , "),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "rows of separators": lambda text: text.replace("\n", "\n,,\n"),
    "repeated header": lambda text: text.replace("\n1000,", "\nstep,loss,lr\n1000,"),
}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
@pytest.mark.parametrize("start", ["", "März 训练\n"])
def test_an_attempt_in_an_unread_encoding_is_refused_and_not_left_out(encoding, start):
    append("1.log", CLEAN["text"])
    append("2.log", (start + CLEAN["text"]).encode(encoding))
    with pytest.raises(Problem, match=r"2\.log has NULs between its characters.*save it as UTF-8"):
        read("*.log")


@pytest.mark.parametrize(
    ("format", "change"),
    [*((format, name) for format in CLEAN for name in ANY_FILE), *(("csv", n) for n in TABLES)],
)
def test_a_mistreated_file_reads_like_the_clean_one(format, change):
    append("clean", CLEAN[format])
    append("changed", (ANY_FILE | TABLES)[change](CLEAN[format]))
    assert steps(read("clean")) == [RUN[:40], RUN[40:]]
    assert read("changed").format == format
    assert everything(read("changed"))[2:] == everything(read("clean"))[2:]


@pytest.mark.parametrize(
    ("times", "is_clock"),
    [
        ([1, 2, 4], True),
        ([0.3, 0.2, 0.4], False),
        ([1, 1, 1], False),
        ([45352.41, 45352.42, 45353.01], False),
        ([45352, 45952, 46552], True),
    ],
)
def test_a_time_that_is_no_date_is_a_clock_only_if_it_rises(times, is_clock):
    append("log", "step,loss,time\n" + "".join(f"{step},1,{time}\n" for step, time in enumerate(times)))
    assert np.isfinite(read("log").attempts[0].times).all() == is_clock


@pytest.mark.parametrize(
    "moment",
    [
        "1710410400",
        "1710410400000",
        "2024-03-14 10:00:00",
        "2024-03-14T12:00:00+02:00",
        "14.03.2024 10:00:00",
        "3/14/2024 10:00:00 AM",
        "14 Mar 2024 10:00",
        "2024/03/14 10:00:00.0",
    ],
)
def test_dates_in_any_spelling(moment):
    append("log", f"timestamp,step,loss\n{moment},1,1\n")
    assert read("log").attempts[0].times.tolist() == [1710410400]
