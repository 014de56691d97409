import os
import re
import subprocess
import sys
from pathlib import Path

from labwarden import team
from labwarden.team.validation import read

GUIDE = (Path(__file__).parents[2] / "docs/team.md").read_text()


def block(language):
    return re.search(f"```{language}\n(.*?)```", GUIDE, re.S)[1]


def test_the_guides_search_finds_what_it_says(write, store):
    script = write("optimise.py", block("python"))
    environment = {**os.environ, "LABWARDEN_STORE": store}
    ended = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert ended.stdout.strip() == block("python").rpartition("# ")[2].strip(), ended.stderr


def test_the_guides_plan_is_valid(write):
    assert read(team.Plan, write("plan.yaml", block("yaml")), "The plan").steps[2].after == ["blank", "model"]
