import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
pytestmark = pytest.mark.sqlite_only


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def test_the_readmes_lab_runs_from_the_shell_and_from_python(write, cli):
    workflow, notebook = blocks("README.md", "python")
    write("screen.py", workflow)
    write("contract.yaml", blocks("README.md", "yaml")[0])
    names, ended = {}, []
    for line in blocks("README.md", "console")[0].splitlines():
        ended.append(cli(*(names.get(word, word) for word in shlex.split(line)[2:]), "--json"))
        names = names or {"RUN": ended[0].json["run"], "ID": ended[0].json["waiting"][0]}
    assert [one.code for one in ended] == [3] + [0] * (len(ended) - 1)
    assert '"result": {"ran_at": 440.0}' in json.dumps(ended[3].json)
    assert subprocess.run([sys.executable, write("notebook.py", notebook)]).returncode == 0


def test_the_page_on_agents_runs(write):
    assert (
        subprocess.run([sys.executable, write("page.py", "\n".join(blocks("docs/agents.md", "python")))]).returncode
        == 0
    )


def test_every_link_between_pages_leads_somewhere_and_the_readme_lists_each_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
