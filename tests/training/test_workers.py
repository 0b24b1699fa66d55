"""Every worker that was hit must be back, whatever rank 0 logs."""

import math
import sys

import pytest

import chaosmltrain
from chaosmltrain.local.actions import pause_training, preempt_training, start_training
from chaosmltrain.training.probes import loss_continuity, recovery, wait_for_step
from tests.support.ranks import Job, loss_of


@pytest.fixture(autouse=True)
def drill():
    with chaosmltrain.run():
        yield


def outcome(verdict):
    return verdict["cause"] or verdict["status"], verdict["parts"]["workers"]["status"]


def struck(monkeypatch, ranks=(0, 1), labelled=False, witnessed=True):
    job = Job(monkeypatch, labelled)
    job.train(ranks, 1, 80)
    job.strike(witnessed=witnessed)
    return job


def lost_momentum(rank, step):
    return loss_of(rank, step) + (0 if step == 61 else 0.02 * math.sin(step - 61) + 0.01)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(
    ("phase", "last", "loss", "expected"),
    [
        ("running", 160, loss_of, ("pass", "kept")),
        ("running", 0, loss_of, ("stalled", "lost")),
        ("running", 100, loss_of, ("stalled", "lost")),
        ("gone", 0, loss_of, ("not_restarted", "lost")),
        ("ended", 100, loss_of, ("not_restarted", "lost")),
        ("running", 160, lambda *_: math.nan, ("diverged", "lost")),
        ("running", 160, lost_momentum, ("optimizer_state_lost", "kept")),
    ],
)
def test_rank_1_answers_for_itself(monkeypatch, labelled, phase, last, loss, expected):
    job = struck(monkeypatch, labelled=labelled)
    job.report(rank_0="running", rank_1=phase)
    job.train([0, 1], 61, last, lambda rank, step: (loss if rank else loss_of)(rank, step))
    job.train([0], max(61, last + 1), 160 if last == 160 else 340)
    assert outcome(job.verdict()) == expected


@pytest.mark.parametrize(("loss", "expected"), [(loss_of, "pass"), (lost_momentum, "optimizer_state_lost")])
def test_a_rank_that_restarts_alone_is_compared_with_itself(monkeypatch, loss, expected):
    job = struck(monkeypatch)
    job.report(replaced=False, rank_1="running")
    job.train([0], 81, 100)
    job.train([1], 61, 160, loss)
    assert outcome(job.verdict()) == (expected, "kept")
    assert recovery(job.log, timeout=0)["lost_steps"] == 20


@pytest.mark.parametrize(("survivor", "victim"), [(0, "rank_1"), (1, "rank_0")])
def test_an_elastic_job_is_not_held_to_a_workers_return(monkeypatch, survivor, victim):
    job = struck(monkeypatch)
    job.report(replaced=False, **{victim: "gone"})
    job.train([survivor], 81, 340)
    assert outcome(job.verdict(expect_restart=False)) == ("pass", "absent")
    assert job.verdict()["status"] != "pass"


@pytest.mark.parametrize(
    ("workers", "away", "expected"),
    [
        ({"rank_0": ("running", False), "rank_1": "running"}, 0, ("pass", "kept")),
        ({"rank_0": "running", "rank_1": ("running", False)}, 0, ("pass", "kept")),
        (dict.fromkeys(["rank_0", "rank_1"], ("running", True, "it is connected")), 0, ("pass", "kept")),
        ({"rank_0": "running", "rank_1": "running"}, 0, ("inconclusive", "unknown")),
        ({"rank_0": ("running", False), "rank_1": "running"}, 200, ("inconclusive", "unknown")),
        ({"rank_0": ("running", False), "rank_1": "ended"}, 0, ("not_restarted", "lost")),
    ],
    ids=["rank 0 followed", "it followed", "connected", "no tie", "not missed", "ended"],
)
def test_a_worker_that_logs_no_loss_needs_a_tie_to_one_that_does(monkeypatch, workers, away, expected):
    job = struck(monkeypatch, [0])
    job.report(**{**workers, "rank_1": "gone"})
    job.train([0], 61, 60 + away)
    job.report(**workers)
    job.train([0], 61 + away, 160 + away)
    assert outcome(job.verdict()) == expected


@pytest.mark.parametrize(
    ("ranks", "expected"), [([0, 1], ("pass", "kept")), ([0], ("inconclusive", "unknown"))]
)
def test_after_another_tools_fault_the_log_names_the_ranks(monkeypatch, ranks, expected):
    job = struck(monkeypatch, witnessed=False)
    job.train(ranks, 61, 160)
    assert outcome(job.verdict()) == expected


def test_a_job_of_one_worker_has_no_such_part(monkeypatch):
    job = struck(monkeypatch, [0])
    job.report()
    job.train([0], 61, 160)
    assert outcome(job.verdict()) == ("pass", "absent")


# Words: "quiet" ranks leave the loss to rank 0, and "tied" ones meet at each step. Rank 0 "trails".
# The rest befall rank 1.
TRAINER = """
import os, random, socket, sys, time
rank, words = int(os.environ["RANK"]), sys.argv[1:]
resumed = os.path.exists(f"ran-{rank}")
open(f"ran-{rank}", "w").close()
if "tied" in words:
    address = "127.0.0.1", int(os.environ["MASTER_PORT"])
    peer = socket.create_server(address).accept()[0] if rank == 0 else socket.socket()
    while rank and peer.connect_ex(address):
        time.sleep(0.02)
if not rank and "trails" in words:
    time.sleep(0.5)
if rank and resumed:
    "hangs" in words and time.sleep(600)
    "exits" in words and sys.exit(0)
for step in range(21 if resumed else 1, 10**6):
    if "tied" in words and "hangs" not in words:
        peer.sendall(b"."), peer.recv(1)
    if not (rank and "quiet" in words):
        loss = 1 + 2 * 0.97**step + random.Random(step * 100 + rank).gauss(0, 0.03)
        os.write(1, f"[rank{rank}]: step {step} loss {loss:.6f}\\n".encode())
    time.sleep(0.01)
"""
LAUNCHER = "RANK=0 {0} & first=$!; RANK=1 {0} || exit 1; wait $first"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "how", "expected"),
    [
        ("", "together", ("pass", "kept")),
        ("", "alone", ("pass", "kept")),
        ("", "launcher", ("pass", "kept")),
        ("quiet tied", "together", ("pass", "kept")),
        ("hangs", "together", ("stalled", "lost")),
        ("exits", "together", ("not_restarted", "lost")),
        ("exits", "launcher", ("not_restarted", "lost")),
        ("exits trails", "launcher", ("not_restarted", "lost")),
        ("quiet tied hangs", "together", ("inconclusive", "unknown")),
    ],
)
def test_local_workers(tmp_path, words, how, expected):
    (tmp_path / "train.py").write_text(TRAINER)
    command = f"{sys.executable} train.py {words}"
    if how == "launcher":
        start_training(LAUNCHER.format(command))
    else:
        start_training(command, 2, restart_together=how == "together")
    wait_for_step(step=80)
    preempt_training(worker=1)
    recovery()
    assert outcome(loss_continuity(timeout=60 if expected[0] == "pass" else 4)) == expected


@pytest.mark.slow
def test_a_worker_that_was_paused_must_go_on(tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)
    start_training(f"{sys.executable} train.py", 2)
    wait_for_step(step=80)
    pause_training("0.5s", worker=1)
    assert outcome(loss_continuity()) == ("pass", "kept")
