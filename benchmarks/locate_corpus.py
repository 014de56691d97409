"""How often the faulty step ranks first on a corpus of injected faults, and what forks cost. The models are scripted.

The methods were developed with --develop, on seeds 0 to 4.
"""

import argparse
from collections import Counter

import labwarden as lw
from labwarden.cli.commands.diagnosis import print_evaluation
from labwarden.debug.corpus.faults import FAULTS, HELD_OUT
from labwarden.debug.corpus.truth import Corpus

TARGETS = {"locate": 80, "locate --confirm": 95}
TUNED_ON = [kind for kind in FAULTS if kind not in HELD_OUT]


def print_accuracy(rows: dict[str, dict[str, float]]) -> None:
    groups = {
        "all failed runs": list(rows),
        "one fault, of a kind tuned on": TUNED_ON,
        "two faults": ["several"],
        **{f"held out: {kind}": [kind] for kind in HELD_OUT},
    }
    for name, kinds in groups.items():
        chosen = [rows[kind] for kind in kinds if kind in rows]
        if runs := sum(row["runs"] for row in chosen):
            shares = {method: sum(row["runs"] * row[method] for row in chosen) / runs for method in TARGETS}
            said = ", ".join(f"{method} {share:.1f}% (target {TARGETS[method]}%)" for method, share in shares.items())
            print(f"{name} ({runs} runs): {said}")


def print_forks(corpus: Corpus) -> None:
    found, labels = corpus._confirmed, corpus.labels
    assert found is not None
    forks = sum(len(test.forks + test.control_forks) for test in found.confirmations)
    forks += sum(len(search.forks) for search in found.searches)
    calls = sum(test.calls for test in found.confirmations) + sum(search.calls for search in found.searches)
    print(f"for each of {found.failed} failures: {forks / found.failed:.1f} forks, {calls / found.failed:.0f} calls")
    print(f"a failed run itself made {corpus._calls_in_failures / found.failed:.0f} calls of tools and models")
    labelled = [(search, labels[search.run]) for search in found.searches if search.run in labels]
    right = Counter(search.verdict for search, label in labelled if search.index in (label.step, *label.others))
    for verdict, number in Counter(search.verdict for search, _ in labelled).items():
        print(f"{verdict}: {number} searches, of which {right[verdict]} name a faulty step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frameworks", nargs="*", default=["native"])
    parser.add_argument("--seed", type=int, default=2026)
    parser.add_argument("--runs", type=int, default=100, help="of each task on each framework")
    parser.add_argument("--recur", type=float, default=1, help="the chance that a fault strikes again in a fork")
    parser.add_argument("--develop", action="store_true", help="leave out the held-out kinds of fault")
    given = parser.parse_args()
    corpus = lw.Lab().corpus(
        seed=given.seed,
        runs=given.runs,
        faults=TUNED_ON if given.develop else (),
        frameworks=given.frameworks,
        confirm=True,
        recur=given.recur,
    )
    assert corpus.evaluation is not None
    print(corpus.to_json() | {"evaluation": None})
    print_evaluation(corpus.evaluation)
    print_accuracy(corpus.evaluation.faults)
    print_forks(corpus)


if __name__ == "__main__":
    main()
