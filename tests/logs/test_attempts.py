"""A restart, told from an epoch's counter, from several ranks, and from a new file of the same attempt."""

import gzip
import os
from pathlib import Path

import pytest

from chaosmltrain.activity.messages import Missing
from tests.support.logs import append, event, losses, read, reader, steps


def lines(numbers, prefix="", loss=0.5):
    return "".join(f"{prefix}step {step} loss {loss}\n" for step in numbers)


def upto(last, first=1):
    return list(range(first, last + 1))


def write(files):
    for age, (name, content) in enumerate(files.items()):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        append(name, content)
        os.utime(name, (1.7e9 + age,) * 2)


def events(numbers, began, loss=0.5):
    return b"".join(event(step, {"loss": loss}, 1.7e9 + began + n) for n, step in enumerate(numbers))


@pytest.mark.parametrize(
    ("logged", "attempts"),
    [
        ([1, 2, 3, 4, 3, 4, 5], [[1, 2, 3, 4], [3, 4, 5]]),
        ([1, 2, 3, 4, 4, 5], [[1, 2, 3, 4], [4, 5]]),
        ([1, 2, 3, 1, 2], [[1, 2, 3], [1, 2]]),
        ([1, 1, 2, 2, 3, 3, 4], [[1, 2, 3, 4]]),
        ([1, *range(1, 31), 29, 30], [list(range(1, 31)), [29, 30]]),
        ([1, 2, 3, 4, 4, 5, 5, 6, 6], [[1, 2, 3, 4], [4, 5, 6]]),
        ([1, 1, 2, 3, 2, 4, 3, 4], [[1, 2, 3, 4]]),
        ([1, 1, 2, 2, 3, 3, 4, 4, 3, 3, 4, 4, 5], [[1, 2, 3, 4], [3, 4, 5]]),
    ],
)
def test_steps_that_repeat(logged, attempts):
    append("log", lines(logged))
    assert steps(read("log")) == attempts


@pytest.mark.parametrize(
    ("logged", "attempts"),
    [
        ([(1, 1), (1, 2), (2, 1), (2, 2), (3, 1)], [[1, 2, 3, 4, 5]]),
        ([(0, 0), (0, 5), (1, 0), (1, 5), (2, 0)], [[0, 5, 10, 15, 20]]),
        ([(1, 1), (1, 2), (2, 1), (2, 2), (2, 1), (2, 2), (3, 1)], [[1, 2, 3, 4], [3, 4, 5]]),
        ([(1, 1), (1, 2), (2, 1), (2, 2), (1, 1)], [[1, 2, 3, 4], [1]]),
        # The step was global until a resume forgot it.
        ([(1, 1), (1, 2), (2, 3), (2, 4), (3, 1)], [[1, 2, 3, 4], [1]]),
    ],
)
def test_steps_within_epochs(logged, attempts):
    append("log", "".join(f"epoch {epoch} step {step} loss 0.5\n" for epoch, step in logged))
    assert steps(read("log")) == attempts


def test_a_second_file_numbers_its_epochs_like_the_first():
    rows = [f"epoch {epoch} iter {step} loss 0.5\n" for epoch in (1, 2, 3) for step in (10, 20)]
    write({"logs/a.log": "".join(rows[:4]), "logs/b.log": "".join(rows[2:])})
    assert steps(read("logs")) == [[10, 20, 30, 40], [30, 40, 50, 60]]


@pytest.mark.parametrize("prefix", ["[rank{}]:", "[default{}]:", "{}: ", "[1,{}]<stdout>:", "Rank {} | "])
def test_one_of_the_ranks_in_a_file_is_followed(prefix):
    def together(numbers, ranks):
        blocks = [numbers[start : start + 15] for start in range(0, len(numbers), 15)]
        return "".join(lines(block, prefix.format(rank), rank + 1) for block in blocks for rank in ranks)

    append("log", together(upto(40), [0, 1]) + together(upto(60, 31), [1, 0]))
    assert steps(read("log")) == [upto(40), upto(60, 31)]
    assert losses(read("log"))[0] == [1] * 40


@pytest.mark.parametrize("placeholder", [-1, -2, 0])
def test_pipeline_stages_without_a_loss_are_passed_over(placeholder):
    append("log", "".join(lines([n], "[rank0]:", placeholder) + lines([n], "[rank1]:") for n in upto(5)))
    assert losses(read("log")) == [[0.5] * 5]


def test_a_restart_in_which_another_rank_prints():
    append("log", lines(upto(30), "[rank7]:") + lines(upto(45, 21), "[rank3]:"))
    assert steps(read("log")) == [upto(30), upto(45, 21)]


def test_a_surviving_rank_is_no_restart():
    append("log", "".join(lines([n], "[rank0]:") * (n < 5) + lines([n], "[rank1]:") for n in upto(30)))
    assert steps(read("log")) == [upto(30)]


@pytest.mark.parametrize(
    ("files", "attempts"),
    [
        ({"z.log": lines([1, 2]), "a.log": lines([3, 4])}, [[1, 2], [3, 4]]),
        ({"job-10.out": lines([2, 3]), "job-9.out": lines([1, 2])}, [[1, 2], [2, 3]]),
        (
            {"b.log": lines([2], "2024-03-02 10:00:00 "), "a.log": lines([1, 2], "2024-03-01 10:00:00 ")},
            [[1, 2], [2]],
        ),
        (
            {"a.log": lines([4]), "a.log.1": lines([3]), "a.log.2.gz": gzip.compress(lines([1, 2]).encode())},
            [upto(4)],
        ),
        ({"a.log.2024-03-01": lines([1, 2, 3]), "a.log": lines([2, 3])}, [[1, 2, 3], [2, 3]]),
        ({"log_rank1.txt": lines([1, 2, 3]), "log_rank0.txt": lines([1, 2, 3])}, [[1, 2, 3]]),
        ({"node1.log": lines([1, 2, 3]), "node2.log": lines([3, 4])}, [[1, 2, 3], [3, 4]]),
        ({"test/tfevents.1": events([1, 2], 0)}, [[1, 2]]),
        ({"out.log": lines([1, 2]), "out.worker-1.log": lines(upto(20))}, [upto(20)]),
        (
            {f"attempt_{a}/{r}/stdout.log": lines([a + 1, 3]) for a in (0, 1) for r in (0, 1)},
            [[1, 3], [2, 3]],
        ),
        ({"a.log": lines([1, 2, 3]), "a.csv": "step,loss\n1,1\n2,1\n3,1\n"}, [[1, 2, 3]]),
        ({"train.log": lines([1, 2]), "eval.log": lines([1, 2, 3]), "model.py": lines([1, 2])}, [[1, 2]]),
        ({"tfevents.1.a.7.0": events([1, 2, 3], 0), "tfevents.1.b.7.0": events([1, 2, 3], 0.1)}, [[1, 2, 3]]),
        ({"tfevents.1.a.7.0": events([1, 2, 3], 0), "tfevents.9.a.7.1": events([4], 9)}, [upto(4)]),
        # A restarted container has the same host name and process number.
        ({"tfevents.9.a.7.0": events([4], 9), "tfevents.1.a.7.0": events([1, 2, 3], 0)}, [[1, 2, 3], [4]]),
        # The new machine's clock is behind.
        ({"tfevents.1.a.7.0": events(upto(9), 0), "tfevents.7.b.7.0": events([8], 7)}, [upto(9), [8]]),
    ],
)
def test_files_in_a_folder(files, attempts):
    write({f"logs/{name}": content for name, content in files.items()})
    assert steps(read("logs")) == attempts


def test_a_list_keeps_its_order_and_a_glob_finds_files():
    write({"b.log": lines([2, 3]), "a.log": lines([1, 2])})
    assert steps(reader("a.log", "b.log", "not-yet.log").read(True)) == [[1, 2], [2, 3]]
    with pytest.raises(Missing, match=r"`log` misspelt\.log does not exist"):
        read("a.log", "misspelt.log")
    assert steps(read("[a].log")) == [[1, 2]]


def test_validation_that_was_flushed_first_is_not_taken_for_training():
    write({"logs/validation/tfevents.1": events([1, 2], 0)})
    with pytest.raises(Missing):
        read("logs")
