"""False alarms on shuffled outcomes, and how often a planted cause ranks first, on simulated runs."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "locate"))

from simulated import CAUSES, campaign, names, shuffled_within_tasks

from labwarden.locate import locate

SHUFFLES = 1000
PLANTINGS = 25


def main() -> None:
    campaigns = [campaign(cause, seed=0) for cause in CAUSES]
    trials = (shuffled_within_tasks(campaigns[seed % len(campaigns)], seed) for seed in range(SHUFFLES))
    alarms = sum(any(suspect.significant for suspect in locate(trial).suspects) for trial in trials)
    print(f"Outcomes shuffled within tasks: {alarms} of {SHUFFLES} trials report a suspect (limit 6.5%)")
    for symptoms in (False, True):
        first = {
            cause: sum(
                names(locate(campaign(cause, seed, symptoms=symptoms)).suspects[0], cause) for seed in range(PLANTINGS)
            )
            for cause in CAUSES
        }
        print(
            f"Planted cause first in 200 runs, {'with' if symptoms else 'without'} later symptoms: "
            f"{sum(first.values())} of {PLANTINGS * len(CAUSES)} (at least 90%) {first}"
        )


if __name__ == "__main__":
    main()
