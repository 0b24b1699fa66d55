"""The outputs of a review, the comparison with an earlier run, and the stored format."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from junitparser import Error, Failure, JUnitXml

from chaosmltrain.review import review
from tests.support.chaos import CHAOS
from tests.support.experiments import ROOT
from tests.support.journals import MARKUP, STORED, last_check, stored, with_text
from tests.support.manual import chaos_commands, snippets

FILES = {kind: f"out/report.{kind}" for kind in ("html", "junit", "markdown", "json")}


def dry():
    journal = stored()
    journal["experiment"]["dry"] = "activities"
    return journal


def costing(**figures):
    journal = stored()
    last_check(journal, "lost_steps")["output"].update(figures)
    return journal


def saved(name, journal):
    Path(name).write_text(json.dumps(journal))
    return name


def test_a_journal_of_the_first_format_still_opens():
    found = review(STORED, **FILES)
    assert (found["version"], found["status"]) == (1, "pass")
    (journal,) = found["journals"]
    assert journal["figures"]["lost_steps"] == last_check(stored(), "lost_steps")["output"]["lost_steps"]
    assert [(fault["action"], fault["landed"]) for fault in journal["faults"]] == [("preempt_training", True)]
    assert [change["undone"] for change in journal["changes"]] == [True]
    assert json.loads(Path(FILES["json"]).read_text()) == found
    page = Path(FILES["html"]).read_text()
    assert all(part in page for part in ("attempt 2", "fault at", 'class="band"', "pin saved", "Caught up"))


def test_the_curve_and_the_costs_in_a_summary_of_the_first_format():
    (journal,) = review(STORED.with_stem("journal-v1-stopped-early"), html="report.html")["journals"]
    assert journal["status"] == "fail"
    assert None not in journal["figures"].values()
    assert "attempt 2" in Path("report.html").read_text()


def test_a_summary_from_a_later_format_is_refused():
    journal = stored()
    journal["chaosmltrain"]["version"] = 2
    assert "newer release" in review(journal)["reason"]


@pytest.mark.parametrize(
    ("edit", "status"),
    [
        (lambda journal: journal.update(status="failed"), "inconclusive"),
        (lambda journal: journal.update(deviated=True), "fail"),
        (lambda journal: journal["chaosmltrain"].update(status="fail", reason="It was judged so."), "fail"),
        (lambda journal: journal["chaosmltrain"]["changes"][0].update(undone=False), "fail"),
        (lambda journal: journal["chaosmltrain"]["faults"][0].update(state="started"), "inconclusive"),
        (lambda journal: journal["steady_states"].update(after=None), "inconclusive"),
        (lambda journal: journal["run"].pop(0), "inconclusive"),
    ],
)
def test_a_stored_pass_is_not_taken_on_trust(edit, status):
    journal = stored()
    edit(journal)
    assert review(journal)["status"] == status


@pytest.mark.parametrize(
    ("journal", "kinds"),
    [
        (stored, set()),
        (lambda: with_text("Broken."), {Failure}),
        (dry, {Error}),
        (lambda: "none.json", {Error}),
    ],
)
def test_a_junit_parser_reads_the_verdict(journal, kinds):
    review(journal(), junit="junit.xml")
    (suite,) = JUnitXml.fromfile("junit.xml")
    results = [type(result) for case in suite for result in case.result]
    assert set(results) == kinds
    totals = (len(list(suite)), results.count(Failure), results.count(Error), 0)
    assert (suite.tests, suite.failures, suite.errors, suite.skipped) == totals
    assert len({case.name for case in suite}) == suite.tests


def test_text_stays_text():
    review(with_text(f"{MARKUP}\x1b[31m\x00\r\n\ud800\uffff"), **FILES)
    (suite,) = JUnitXml.fromfile(FILES["junit"])
    assert suite.name == next(iter(suite)).result[0].message == MARKUP
    for kind in ("html", "markdown"):
        assert not re.search("<script|<img|<em|\x1b|\x00", Path(FILES[kind]).read_text())


@pytest.mark.parametrize(
    "leak", ["postgres://me:hunter22@db/x", "Bearer hunter22hunter22", "GET /x?access_token=hunter22&y=1"]
)
def test_credentials_that_the_journal_does_not_declare_are_hidden(leak):
    assert "hunter22" not in json.dumps(review(with_text(leak)))


def test_a_secret_cannot_change_the_verdict():
    journal = stored()
    journal["experiment"]["secrets"] = {"odd": {"a": "pass", "b": "landed", "c": "completed", "d": "2026"}}
    assert review(journal)["status"] == "pass"


OLD = {"lost_steps": 20, "seconds_to_first_step": 60.0, "seconds_to_catch_up": 100.0, "goodput": 0.8}


@pytest.mark.parametrize(
    ("now", "margin", "status"),
    [
        ({}, "0%", "pass"),
        ({"lost_steps": 2, "seconds_to_catch_up": 61.0, "goodput": 1.0}, "0%", "pass"),
        ({"lost_steps": 25}, "25%", "pass"),
        ({"lost_steps": 26}, "25%", "fail"),
        ({"seconds_to_first_step": 80.0}, 0.25, "fail"),
        ({"seconds_to_catch_up": 130.0}, "25%", "fail"),
        ({"seconds_to_catch_up": 130.0}, "50%", "pass"),
        ({"seconds_to_catch_up": 100.5}, "0%", "pass"),
        ({"goodput": 0.5}, "25%", "fail"),
        ({"goodput": None}, "25%", "inconclusive"),
    ],
)
def test_against_an_earlier_run(now, margin, status):
    found = review(costing(**{**OLD, **now}), baseline=costing(**OLD), margin=margin, **FILES)
    assert found["status"] == status, found["reason"]
    assert found["journals"][0]["baseline"] == OLD
    assert (found["journals"][0]["cause"] == "regressed") == (status == "fail")


def test_good_figures_do_not_rescue_a_bad_run():
    assert review(with_text("Broken."), baseline=STORED)["reason"] == "Broken."


@pytest.mark.parametrize("baseline", [lambda: "none.json", lambda: costing(restart_count=0)])
def test_a_baseline_with_nothing_in_it_is_no_pass(baseline):
    assert review(STORED, baseline=baseline())["status"] == "unreadable"


@pytest.mark.parametrize("margin", ["25", -0.1, "nan", "inf%", "lots", ""])
def test_a_margin_that_makes_no_sense(margin):
    with pytest.raises(ValueError, match="--margin` must be"):
        review(STORED, baseline=STORED, margin=margin)


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("pattern", "code"), [("[a].json", 0), ("[ab].json", 3), ("[abc].json", 1), ("*.json", 2)]
)
def test_the_worst_journal_sets_the_exit_code(chaos, pattern, code):
    for name, journal in {"a": stored(), "b": dry(), "c": with_text("\x1b[2JBroken."), "d": {}}.items():
        saved(f"{name}.json", journal)
    command = chaos("mltrain", "review", pattern, *(f"--{kind}={file}" for kind, file in FILES.items()))
    assert command.code == code, command
    assert "\x1b" not in next(Path().glob("console-*.out")).read_text()
    assert len(list(JUnitXml.fromfile(FILES["junit"]))) == len(list(Path().glob(pattern)))


@pytest.mark.e2e
def test_a_terminal_gets_colour_and_standard_output_only_the_report():
    ours, theirs = pty.openpty()
    words = [
        CHAOS,
        "--no-version-check",
        "--settings",
        "none.yaml",
        "mltrain",
        "review",
        STORED,
        "--json",
        "-",
    ]
    output = subprocess.check_output(words, stderr=theirs, env={**os.environ, "NO_COLOR": ""})
    assert json.loads(output)["status"] == "pass"
    assert b"\x1b[32m" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


def test_the_control_imports_nothing_that_only_reports_need():
    script = "import sys, chaosmltrain.control; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"numpy", "jinja2", "chaosmltrain.review.outputs"}


@pytest.mark.e2e
@pytest.mark.slow
def test_the_manual_works(chaos):
    Path("runs").mkdir()
    for name in ("journal.json", "last-release.json", "runs/a.json", "runs/b.json"):
        saved(name, stored())
    for words in chaos_commands("ci.md"):
        assert chaos(*words).code == 0, words
    exec(snippets("ci.md", "python")[0])
    listed = re.search(r"Each of `journals` has (.*?)\. ", (ROOT / "docs/ci.md").read_text(), re.DOTALL)[1]
    assert re.findall(r"`(\w+)`", listed) == list(review(STORED)["journals"][0])


@pytest.mark.parametrize("kind", ["json", "html", "junit", "markdown"])
def test_an_earlier_report_among_the_inputs_does_not_stay_green(tmp_path, kind):
    (tmp_path / "journal.json").write_text(json.dumps(stored()))
    assert review("*", **{kind: "report.html"})["status"] == "pass"
    assert review("*", **{kind: "report.html"})["status"] == "unreadable"
    assert "unreadable" in (tmp_path / "report.html").read_text().lower()


def test_a_refused_output_does_not_stop_the_others(tmp_path):
    (tmp_path / "journal.json").write_text(json.dumps(stored()))
    with pytest.raises(ValueError, match="Refusing to overwrite"):
        review("journal.json", json="journal.json", junit="junit.xml")
    assert "<testcase" in (tmp_path / "junit.xml").read_text()
    assert json.loads((tmp_path / "journal.json").read_text()) == stored()


@pytest.mark.parametrize(("landed_late", "status"), [(False, "pass"), (True, "inconclusive")])
def test_only_a_probe_that_began_after_a_fault_confirms_it(landed_late, status):
    journal = stored()
    fault = journal["chaosmltrain"]["faults"][0]
    fault.update(hit=None, confirmed_by_log=False, landed_at=fault["landed_at"] + 3600 * landed_late)
    assert review(journal)["status"] == status
