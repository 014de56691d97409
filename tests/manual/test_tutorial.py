import nbformat
import pytest
from manual.page import ROOT
from nbclient import NotebookClient


@pytest.mark.cold
def test_the_tutorial_goes_as_it_says(page):
    tutorial = page("tutorial")
    tutorial.save("python", "kinetics.py")
    tutorial.save("yaml", "contract.yaml")
    printed = [one for _ in range(5) for one in tutorial.type()]
    *_, failed, located, preview, fork, _, _, _, verified = printed
    cause = located["suspects"][0]
    assert (printed[1]["status"], len(failed)) == ("waiting", 14)
    assert (cause["condition"]["field"], cause["set_by"]) == ("args.step", "choose_step")
    assert preview["cost"]["certain"] == {"cpu_hours": 14}
    assert (fork["executed"], fork["reused"] >= 26, verified["ok"]) == (14, True, True)


def test_the_notebook_tells_the_whole_story_in_a_real_kernel(lab):
    notebook = nbformat.read(ROOT / "examples" / "alloys.ipynb", as_version=4)
    NotebookClient(notebook, timeout=500).execute()
    run, fork = lab.runs()
    assert (run.result["failed"] > 0, fork.result["failed"]) == (True, 0)
    assert notebook.cells[-1].outputs[0]["data"]["text/plain"] == "True"
