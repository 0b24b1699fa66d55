"""A log that grows, is overwritten, rotated or deleted while a drill follows it."""

import os
from pathlib import Path

import pytest

from chaosmltrain.activity.messages import Missing, Problem
from tests.support.gcs import gcs  # noqa: F401
from tests.support.logs import append, event, losses, reader, steps
from tests.support.s3 import s3  # noqa: F401


def lines(*numbers, loss=0.5):
    return "".join(f"step {step} loss {loss}\n" for step in numbers)


@pytest.fixture(params=["local", "gs", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    """A folder's location, and a function that replaces a file in it."""
    if request.param == "gs":
        bucket = request.getfixturevalue("gcs")
        bucket.create_bucket("runs")
        return "gs://runs/a", lambda name, text: bucket.put(f"gs://runs/a/{name}", text)
    if request.param == "s3":
        client = request.getfixturevalue("s3")
        return "s3://runs/a", lambda name, text: client.put_object(Bucket="runs", Key=f"a/{name}", Body=text)
    return str(tmp_path), lambda name, text: (tmp_path / name).write_text(text)


def test_a_log_is_followed_as_it_grows_and_is_overwritten(folder):
    location, put = folder
    drill, bare = reader(location), reader(location)
    with pytest.raises(Missing):
        drill.read(True)
    put("train.log", lines(1, 2) + "step 3 loss 0.")
    history = drill.read(True)
    assert steps(history) == [[1, 2]]
    assert drill.read(True) is history
    put("train.log", lines(1, 2, 3, 4) + "saving\n")
    assert steps(drill.read(True)) == steps(bare.read()) == [[1, 2, 3, 4]]
    assert steps(history) == [[1, 2]]

    put("train.log", "")
    assert steps(drill.read(True)) == [[1, 2, 3, 4]]
    put("train.log", lines(3, 4, 5, 6, 7, 8))
    assert steps(drill.read(True)) == [[1, 2, 3, 4], [3, 4, 5, 6, 7, 8]]
    assert steps(bare.read()) == [[3, 4, 5, 6, 7, 8]]


def test_a_poll_of_a_bucket_downloads_only_what_is_new(gcs):  # noqa: F811
    data = b"".join(event(step, {"loss": 1}) for step in range(5000))
    gcs.put("gs://runs/tb/events.out.tfevents.1.host", data)
    log = reader("gs://runs/tb")
    log.read(True)
    gcs.reset_counts()
    log.read(True)
    assert not gcs.downloads
    gcs.put("gs://runs/tb/events.out.tfevents.1.host", data + event(5000, {"loss": 1}))
    gcs.reset_counts()
    gcs.fail_next(503)
    assert log.read(True).last_step == 5000
    assert len(gcs.downloads) == 1
    assert gcs.bytes_sent < 5000 < len(data) / 40


def test_a_restart_from_scratch_that_overwrites_the_same_lines_is_seen():
    Path("log").write_text(lines(1, 2, 3, 4))
    log = reader("log")
    log.read(True)
    Path("log").write_text(lines(1))
    log.read(True)
    append("log", lines(2, 3, 4, 5))
    assert steps(log.read(True)) == [[1, 2, 3, 4], [1, 2, 3, 4, 5]]


def test_a_table_that_is_rewritten_with_a_new_column_is_the_same_attempt():
    Path("metrics.csv").write_text("loss,step\n0.9,1\n0.8,2\n0.7,3\n")
    log = reader("metrics.csv")
    log.read(True)
    for part in ("", "loss,step,val_loss\n0.9,1,\n", "loss,step,val_loss\n0.9,1,\n0.8,2,\n0.7,3,\n,3,9\n"):
        Path("metrics.csv").write_text(part)
        assert losses(log.read(True)) == [[0.9, 0.8, 0.7]]
    append("metrics.csv", "0.6,4,\n")
    assert losses(log.read(True)) == [[0.9, 0.8, 0.7, 0.6]]


@pytest.mark.parametrize("location", [".", "train.log"])
def test_a_rotated_file_is_the_same_attempt(location):
    append("train.log", lines(1, 2, 3))
    log = reader(location)
    log.read(True)
    os.rename("train.log", "train.log.1")
    append("train.log", lines(4, 5))
    assert steps(log.read(True)) == [[1, 2, 3, 4, 5]]
    os.rename("train.log.1", "train.log.2")
    os.rename("train.log", "train.log.1")
    append("train.log", lines(6))
    assert steps(log.read(True)) == [[1, 2, 3, 4, 5, 6]]


def test_attempts_keep_their_numbers_whatever_happens_to_their_files():
    append("z.log", lines(1, 2, 3))
    log = reader(".")
    mark = log.read(True).end
    append("a.log", lines(2, 3))
    log.read(True)
    append("z.log", lines(4))  # A late flush makes the old file the newer one.
    assert steps(log.read(True)) == [[1, 2, 3, 4], [2, 3]]
    os.remove("z.log")
    append("events.out.tfevents.1.host", event(1, {"loss": 1}))
    assert steps(log.read(True)) == [[1, 2, 3, 4], [2, 3]]
    assert log.read(True).index_after(mark) == 3


def test_a_drill_keeps_to_the_metric_in_which_its_faults_were_placed():
    append("log", "".join(f"epoch {epoch} train_loss 0.5\n" for epoch in range(30)))
    log = reader("log")
    log.read(True)
    append("log", lines(*range(500)) + "epoch 30 train_loss 0.4\n")
    assert steps(log.read(True)) == [list(range(31))]


def test_a_last_line_that_looked_whole_is_corrected_when_it_goes_on():
    append("log", "step 1 loss 1.25\nstep 2 loss 9.75")
    log = reader("log")
    assert losses(log.read()) == [[1.25, 9.75]]
    assert losses(reader("log").read(True)) == [[1.25]]
    append("log", "e-2\n")
    assert losses(log.read()) == [[1.25, 0.0975]]


def test_a_metric_is_awaited_unless_it_is_a_typo_or_the_log_is_old():
    append("log", lines(1, 2))
    log = reader("log", metric="val_loss")
    with pytest.raises(Missing, match="'val_loss' is not in log, which has: loss"):
        log.read(True)
    os.utime("log", (1e9, 1e9))
    for metric in ("val_loss", "los"):
        with pytest.raises(Problem) as refusal:
            reader("log", metric=metric).read()
        assert not isinstance(refusal.value, Missing)
        os.utime("log")
    append("log", "step 2 val_loss 0.7\n")
    assert losses(log.read(True)) == [[0.7]]
