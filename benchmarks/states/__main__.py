"""The verdict of `chaos mltrain inspect`, from the loss and the checkpoints' contents, beside the loss alone.

The default seed is kept for measuring: debug on seeds below 1000, and never tune on it.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from click.testing import CliRunner

from chaosmltrain.cli.inspect import inspect
from chaosmltrain.training.probes import loss_continuity

CAUGHT, NAMED, FALSE_ALARMS, UNJUDGED = 0.88, 0.9, 0.01, 0.02


def together(folder: Path) -> dict:
    result = CliRunner().invoke(inspect, [str(folder), "--json"])
    try:
        return json.loads(result.stdout)
    except ValueError:
        return {"status": "error", "cause": None, "reason": f"{result.exception!r} {result.output}"}


def marks(case: dict, verdict: dict) -> Counter:
    flagged = verdict["status"] == "fail"
    return Counter(
        cases=1,
        flagged=int(flagged),
        named=int(flagged and verdict["cause"] in case["causes"]),
        unjudged=int(verdict["status"] not in ("pass", "fail")),
    )


def rows_of(case: dict) -> list[str]:
    if case["causes"]:
        return [case["variant"], "ALL BROKEN"]
    plan = case.get("job", {}).get("plan")
    return [case.get("oddity", "plain"), *([f"with a planned {plan}"] if plan else []), "ALL SOUND"]


def share(part: int, whole: int) -> str:
    return f"{part}/{whole} {part / whole:6.1%}" if whole else "-"


def table(counts: dict[str, list[Counter]], is_broken: bool) -> None:
    titles = ("caught", "right cause") if is_broken else ("false alarms", "unjudged")
    print(f"\n{'':28}{'loss and contents':>34}{'loss alone':>34}")
    print(" " * 28 + "".join(f"{title:>17}" for title in titles * 2))
    for name in sorted(counts, key=lambda name: (name.isupper(), name)):
        cells = []
        for n in counts[name]:
            second = share(n["named"], n["flagged"]) if is_broken else share(n["unjudged"], n["cases"])
            cells += [share(n["flagged"], n["cases"]), second]
        print(f"{name:28}" + "".join(f"{cell:>17}" for cell in cells))


def score(data: Path, verbose: bool) -> None:
    broken, sound = (defaultdict(lambda: [Counter(), Counter()]) for _ in range(2))
    for case in json.loads((data / "expected.json").read_text()):
        folder = data / case["path"]
        verdict, alone = together(folder), loss_continuity(str(folder / "*.csv"), timeout=0)
        for name in rows_of(case):
            both, loss = (broken if case["causes"] else sound)[name]
            both.update(marks(case, verdict))
            loss.update(marks(case, alone))
        is_right = marks(case, verdict)["named"] if case["causes"] else verdict["status"] == "pass"
        if verbose and not is_right:
            said = verdict["cause"] or verdict["status"]
            print(f"{case['path']} {rows_of(case)[0]}: {said}. {verdict['reason']}", flush=True)
    table(broken, is_broken=True)
    table(sound, is_broken=False)
    bad, good = broken["ALL BROKEN"][0], sound["ALL SOUND"][0]
    met = (
        bad["flagged"] >= CAUGHT * bad["cases"]
        and bad["named"] >= NAMED * bad["flagged"]
        and good["flagged"] <= FALSE_ALARMS * good["cases"]
        and good["unjudged"] <= UNJUDGED * good["cases"]
    )
    print(
        f"\nTargets: {CAUGHT:.0%} caught, {NAMED:.0%} of them with the right cause; at most"
        f" {FALSE_ALARMS:.0%} false alarms and {UNJUDGED:.0%} unjudged: {'met' if met else 'MISSED'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with torch and safetensors")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--data", type=Path, help="score what `benchmarks.states.generate` wrote there")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the misses, with their reasons")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        if not options.data:
            print(f"Training, interrupting and resuming the jobs of seed {options.seed}", flush=True)
            generate = [options.torch_python, "-m", "benchmarks.states.generate"]
            subprocess.run([*generate, folder, str(options.seed)], check=True)
        score(options.data or Path(folder), options.verbose)


if __name__ == "__main__":
    main()
