from manual.page import EXAMPLES


def test_the_page_on_agents_runs(page, lab):
    page("agents").run(blocks=2, after=(EXAMPLES / "batch_job.py").read_text())
    assert [run.status for run in lab.runs()] == ["completed"] * 2
