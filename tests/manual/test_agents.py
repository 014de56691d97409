def test_the_page_on_agents_runs(page, lab):
    page("agents").run(blocks=3)
    assert [run.status for run in lab.runs()] == ["completed"] * 2
