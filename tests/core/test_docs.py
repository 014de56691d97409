import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
pytestmark = pytest.mark.sqlite_only


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def follow(page, cli):
    """Type the page's commands, with the ids that earlier ones printed. Gives what each printed, as JSON."""
    ids, printed = {}, []
    for line in "".join(blocks(page, "console")).splitlines():
        words = [ids.get(word, word) for word in shlex.split(line)[2:]]
        ended = cli(*words, "--json")
        assert ended.code == (3 if words[0] == "run" else 0), f"{line}: {ended.err}"
        printed.append(ended.json)
        if words[0] == "run":
            ids |= {"RUN": ended.json["run"], "ID": ended.json["waiting"][0]}
        elif words[0] == "fork" and "--preview" not in words:
            ids["FORK"] = ended.json["run"]
    return printed


def test_the_readmes_lab_runs_from_the_shell_and_from_python(write, cli):
    workflow, notebook = blocks("README.md", "python")
    write("screen.py", workflow)
    write("contract.yaml", blocks("README.md", "yaml")[0])
    assert follow("README.md", cli)[3]["result"] == {"ran_at": 440}
    assert subprocess.run([sys.executable, write("notebook.py", notebook)]).returncode == 0


def test_the_tutorial_goes_as_it_says(write, cli):
    write("kinetics.py", blocks("docs/tutorial.md", "python")[0])
    write("contract.yaml", blocks("docs/tutorial.md", "yaml")[0])
    *_, failed, located, preview, fork, _, _, _, verified = follow("docs/tutorial.md", cli)
    cause = located["suspects"][0]
    assert (len(failed), cause["condition"]["field"], cause["set_by"]) == (14, "args.step", "choose_step")
    assert preview["cost"]["certain"] == {"cpu_hours": 14}
    assert (fork["executed"], fork["reused"] >= 26, verified["ok"]) == (14, True, True)


def test_the_notebook_tells_the_whole_story_in_a_real_kernel(lab):
    notebook = nbformat.read(ROOT / "examples" / "alloys.ipynb", as_version=4)
    NotebookClient(notebook, timeout=500).execute()
    run, fork = lab.runs()
    assert (run.result["failed"] > 0, fork.result["failed"]) == (True, 0)
    assert notebook.cells[-1].outputs[0]["data"]["text/plain"] == "True"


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
