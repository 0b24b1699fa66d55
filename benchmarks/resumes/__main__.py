"""Detection, diagnosis and false alarms, beside the rule "the next loss is within 10% of the last".

The method was tuned on seeds below 1000. The default seeds are kept for measuring: never tune on them.
"""

import argparse
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor

from benchmarks.resumes.cases import BROKEN, HEALTHY, cases
from chaosmltrain.training.continuity.verdict import judge_log


def score(seed: int) -> list[tuple[str, dict[str, bool]]]:
    scored = []
    for case in cases(seed):
        verdict = judge_log(case.history, range(1, 2))
        last, following = case.history.attempts[0].losses[-1], case.history.attempts[1].losses[0]
        marks = {
            "cases": True,
            "flagged": verdict.status == "fail",
            "inconclusive": verdict.status == "inconclusive",
            "named": verdict.status == "fail" and verdict.cause == case.cause,
            "rule": bool(following > last + 0.1 * abs(last)),
        }
        if case.reference is not None:
            compared = judge_log(case.history, range(1, 2), case.reference)
            marks |= {"with reference": True, "reference flagged": compared.status == "fail"}
        scored.append((case.variant, marks))
    return scored


def share(part: int, whole: int) -> str:
    return f"{part}/{whole} {part / whole:6.1%}" if whole else "-"


def row(name: str, counts: Counter, broken: bool) -> str:
    cells = (
        share(counts["flagged"], counts["cases"]),
        share(counts["named"], counts["flagged"]) if broken else "-",
        share(counts["reference flagged"], counts["with reference"]),
        share(counts["rule"], counts["cases"]),
    )
    return f"{name:20}" + "".join(f"{cell:>19}" for cell in cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--trainers", type=int, default=80)
    options = parser.parse_args()
    counts = defaultdict(Counter)
    with ProcessPoolExecutor(2) as pool:
        for scored in pool.map(score, range(options.first_seed, options.first_seed + options.trainers)):
            for variant, marks in scored:
                counts[variant].update(name for name, mark in marks.items() if mark)

    print(f"{options.trainers} trainers, from seed {options.first_seed}")
    print(
        " " * 20
        + "".join(f"{title:>19}" for title in ("flagged", "cause right", "with a reference", "10% rule"))
    )
    for title, variants in (("ALL BROKEN", BROKEN), ("ALL HEALTHY", dict.fromkeys(HEALTHY))):
        for variant in variants:
            print(row(variant, counts[variant], variants is BROKEN))
        total = sum((counts[variant] for variant in variants), Counter())
        print(row(title, total, variants is BROKEN), end="\n\n")
    print(f"Healthy and inconclusive: {share(total['inconclusive'], total['cases'])}")
    print("Targets: at most 1% of the healthy flagged and 3% inconclusive; 90% of the causes right.")


if __name__ == "__main__":
    main()
