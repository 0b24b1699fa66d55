"""Whatever is given, the answer is a verdict or a clear message."""

import json
import random
import shutil
from pathlib import Path

import pytest

from chaosmltrain.review import loading, review
from tests.support.experiments import shipped
from tests.support.journals import STORED, last_check, stored

ODD_VALUES = [None, True, 0, -1, 1e-320, 1e299, 10**400, "", "0001-01-01", [], [None], [[]], {}, {"a": {}}]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda: b"", "is empty"),
        (lambda: STORED.read_bytes()[:2000], "is cut short"),
        (lambda: shipped("local/preemption.json").read_bytes(), "is an experiment"),
        (lambda: b"title: A drill\n", "is not JSON"),
        (lambda: bytes(range(256)), "is not JSON"),
        (lambda: b"[]", "is not a Chaos Toolkit journal"),
        (lambda: b'{"status": "completed", "deviated": false}', "is not a Chaos Toolkit journal"),
        (lambda: json.dumps({**stored(), "run": [3]}).encode(), "is a damaged journal"),
        (lambda: b"[" * 100_000, "nested too deeply"),
    ],
)
def test_a_file_that_is_no_journal(content, reason):
    Path("given.json").write_bytes(content())
    found = review("given.json")
    assert found["status"] == "unreadable"
    assert found["reason"].startswith("given.json ")
    assert reason in found["reason"]


@pytest.mark.parametrize(("path", "reason"), [("runs/*.json", "matches no file"), (".", "is a folder")])
def test_a_path_with_no_journal_replaces_an_old_green_report(path, reason):
    review(STORED, json="review.json")
    assert reason in review(path, json="review.json")["reason"]
    assert json.loads(Path("review.json").read_text())["status"] == "unreadable"


def test_a_file_over_the_limit_is_not_read():
    with open("huge.json", "wb") as file:
        file.truncate(loading.MAX_BYTES + 1)
    assert "over the limit of 1 GiB" in review("huge.json")["reason"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_bare_nan_in_any_encoding(encoding):
    journal = stored()
    last_check(journal, "lost_steps")["output"]["goodput"] = float("nan")
    Path("journal.json").write_text(json.dumps(journal, ensure_ascii=False), encoding)
    found = review("journal.json", html="report.html", json="review.json")
    assert (found["status"], found["journals"][0]["figures"]["goodput"]) == ("pass", None)


def test_no_journal_at_all():
    with pytest.raises(ValueError, match="at least one"):
        review()


@pytest.mark.parametrize("precious", [STORED, shipped("local/preemption.json")])
def test_a_report_never_overwrites_an_input(precious):
    shutil.copy(precious, "first.json")
    with pytest.raises(ValueError, match="Refusing to overwrite"):
        review(STORED, json="first.json")
    assert Path("first.json").read_bytes() == precious.read_bytes()


def test_a_report_never_overwrites_an_experiment_in_yaml():
    Path("drill.yaml").write_text("title: A drill\nmethod: []\n")
    with pytest.raises(ValueError, match="Refusing to overwrite"):
        review(STORED, markdown="drill.yaml")
    assert Path("drill.yaml").read_text() == "title: A drill\nmethod: []\n"


@pytest.mark.parametrize(
    ("journal", "baseline"), [("given.json", None), ("g*.json", None), ("link", None), (STORED, "given.json")]
)
def test_an_input_is_kept_however_damaged_and_the_other_old_reports_are_not(journal, baseline):
    Path("given.json").write_text("{ cut")
    Path("link").symlink_to("given.json")
    review(STORED, junit="junit.xml")
    with pytest.raises(ValueError, match="which is an input"):
        review(journal, baseline=baseline, json="./given.json", junit="junit.xml")
    assert Path("given.json").read_text() == "{ cut"
    assert 'errors="1"' in Path("junit.xml").read_text()


def test_a_report_that_cannot_be_written_does_not_cost_the_others():
    Path("taken").mkdir()
    with pytest.raises(ValueError, match="Cannot write 'taken'"):
        review(STORED, html="taken", junit="junit.xml")
    assert Path("junit.xml").exists()


def places(value):
    """Each container and key in a journal, but for the middles of long lists."""
    keys = (
        list(value)
        if isinstance(value, dict)
        else range(min(4, len(value)))
        if isinstance(value, list)
        else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


def damaged(chance, with_summary):
    journal = stored()
    if not with_summary:
        del journal["chaosmltrain"]
    last_check(journal, "curve")["tolerance_met"] = False
    for holder, key in chance.sample(list(places(journal)), 8):
        holder[key] = chance.choice(ODD_VALUES)
    return journal


def test_damage_anywhere_never_crashes_and_never_turns_a_miss_into_a_pass():
    chance = random.Random(0)
    journals = [damaged(chance, number % 2) for number in range(60)]
    files = {kind: f"report.{kind}" for kind in ("html", "junit", "markdown", "json")}
    found = review(*journals, baseline=STORED, **files)["journals"]
    assert {"fail", "unreadable"} <= {journal["status"] for journal in found}
    for journal, result in zip(journals, found, strict=True):
        if result["status"] == "pass":
            assert all(
                record["tolerance_met"] is True for record in journal["steady_states"]["after"]["probes"]
            )
