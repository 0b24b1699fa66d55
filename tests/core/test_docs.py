"""Every snippet and link of the README and the manual. Commands that need a cloud are parsed, not run."""

import ast
import json
import re
import shlex
import subprocess

import click
import pytest
from chaoslib.activity import ensure_activity_is_valid
from chaoslib.control import validate_controls
from chaoslib.hypothesis import ensure_hypothesis_tolerance_is_valid
from chaostoolkit.cli import cli

import chaosmltrain
from chaosmltrain import tolerances
from chaosmltrain.cli import _flags
from chaosmltrain.drilling import request
from chaosmltrain.drills.templates import check_arguments
from tests.support.experiments import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/**/*.md"))]
OTHER_PROGRAMS = {
    "cd",
    "docker",
    "echo",
    "exec",
    "export",
    "gcloud",
    "kubectl",
    "pip",
    "pulumi",
    "python",
    "torchrun",
}


def snippets(language):
    return [
        pytest.param(found[1], id=f"{page.relative_to(ROOT)}:{number}")
        for page in PAGES
        for number, found in enumerate(
            re.finditer(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL), 1
        )
    ]


@pytest.mark.parametrize("snippet", snippets("json"))
def test_json_is_valid_for_the_runner_and_for_us(snippet):
    content = json.loads(snippet)
    if "provider" in content:
        ensure_activity_is_valid(content)
    if "tolerance" in content:
        ensure_hypothesis_tolerance_is_valid(content["tolerance"])
    validate_controls(content)
    check_arguments(content)


@pytest.mark.parametrize("snippet", snippets("python"))
def test_python_imports_what_exists(snippet):
    imports = [node for node in ast.parse(snippet).body if isinstance(node, ast.Import | ast.ImportFrom)]
    exec(compile(ast.Module(imports, []), "snippet", "exec"), {})


def check_drill(given):
    flags = {name: given.get(name) for name in _flags.VARIABLES if name != "command"}
    asked = request.of(given["command"], {name for name in flags if flags[name]}, given["scenarios"])
    assert asked.missing(_flags.values(flags, given["variables"], asked.declared)) == []


def check_chaos(words, folder):
    command, context = cli, click.Context(cli)
    while isinstance(command, click.Group):
        command = command.get_command(context, words.pop(0))
        assert command
    options, _, _ = command.make_parser(context).parse_args(list(words))
    if command.name == "new":
        command.main([*words, "--output", str(folder / "new.json"), "--force"], standalone_mode=False)
    elif command.name == "drill":
        check_drill(command.make_context("drill", list(words)).params)
    elif command.name == "run" and options["source"].startswith(("experiments/", "examples/")):
        declared = json.loads((ROOT / options["source"]).read_text())["configuration"]
        given = options.get("var")
        assert {re.split("[:=]", each)[0] for each in (given if isinstance(given, list) else [])} <= set(
            declared
        )


@pytest.mark.parametrize("snippet", snippets("sh"))
def test_commands_exist_with_their_flags_and_variables(snippet, tmp_path):
    subprocess.run(["bash", "-n"], input=snippet, text=True, check=True)
    pending = ""
    for line in snippet.replace("\\\n", " ").splitlines():
        try:
            words, pending = shlex.split(pending + line, comments=True), ""
        except ValueError:  # A quote goes on in the next line.
            pending += line
            continue
        program, *words = [word for n, word in enumerate(words) if n or not re.match(r"\w+=", word)] or [
            "echo"
        ]
        if program.endswith("chaos"):
            check_chaos([word for word in words if word != "--no-version-check"], tmp_path)
        elif program == "make":
            subprocess.run(["make", "--dry-run", "-C", ROOT, *words], check=True, capture_output=True)
        else:
            assert program.rpartition("/")[2] in OTHER_PROGRAMS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_named_files_exist(page):
    text = page.read_text()
    linked = [page.parent / target for target in re.findall(r"\]\((?!https?:)([^)#]+)", text)]
    named = re.findall(r"(?<![\w/])((?:experiments|examples|deploy|benchmarks)/[\w./-]*\w)", text)
    assert [path for path in [*linked, *map(ROOT.joinpath, named)] if not path.exists()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_linked_headings_exist(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text())
    assert [link for link in links if link[1] not in anchors(page.parent / (link[0] or page.name))] == []


def test_every_activity_and_tolerance_is_in_an_experiment_or_a_written_page():
    written = [page for page in PAGES if page.name != "reference.md"]
    text = "".join(path.read_text() for path in [*written, *ROOT.glob("experiments/*/*.json")])
    names = [activity["name"] for activity in chaosmltrain.discover()["activities"]] + tolerances.__all__
    assert [name for name in names if not re.search(rf"\b{name}\b", text)] == []
