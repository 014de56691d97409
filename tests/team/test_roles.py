import numpy as np
import pytest

import labwarden as lw
from labwarden import team
from labwarden.team.roles.scout import scan_log, scan_stream


def alone(lab, role, *args, **options):
    @lw.agent(role="operator")
    async def lead():
        return await role(*args, **options)

    return lab.run(lead)


def test_the_scout_tells_a_spike_and_a_dropout_from_the_trend_under_them():
    readings = (np.arange(60) + np.random.default_rng(0).normal(0, 0.5, 60)).tolist()
    readings[20] += 8
    readings[40] = float("nan")
    assert [lead.title for lead in scan_stream("T", readings)] == ["T has gaps", "T is rising", "T at position 20"]
    assert [lead.title for lead in scan_stream("T", [0.1 * n for n in range(50)])] == ["T is rising"]
    assert scan_stream("T", [3.0] * 50) == scan_stream("T", []) == []


def test_noise_is_seldom_taken_for_a_trend():
    streams = np.random.default_rng(1).normal(size=(200, 30)).tolist()
    assert sum(lead.kind == "trend" for stream in streams for lead in scan_stream("T", stream)) <= 6


def test_the_scout_finds_alarming_and_rare_lines_in_a_log():
    lines = [f"step {n} energy {-n * 1.5e-3}" for n in range(50)]
    lines[10], lines[30] = "switching to mixing scheme B", "WARNING: lost 2 atoms"
    assert [lead.title for lead in scan_log("\n".join(lines))] == [lines[30], lines[10]]


def test_the_scout_posts_the_widest_gap_and_a_models_hypothesis(lab, bench, scripted):
    seen = [team.Observation(**dict(candidate), value=1) for candidate in bench.candidates[:5]]
    model = scripted({"answer": ["Yield depends on the metal."]})
    run = alone(lab, team.scout, observations=seen, candidates=bench.candidates[:20], board="main", model=model)
    assert [(lead.kind, lead.title) for lead in run.result][::2] == [
        ("gap", "Ni19"),
        ("hypothesis", "Yield depends on the metal."),
    ]
    assert lab.board.list()[0]["args"] == {"x": 19, "metal": "Ni"}


def test_notes_are_searched_and_a_pinned_source_that_changes_is_refused(make_lab, write, tmp_path):
    write("notes/b.txt", "Nickel makes methane.")
    paper = write("notes/a.md", "# Copper\n\nIt is cheap.\n\nCopper sinters above 550 K.\n")
    options = {"notes": str(tmp_path / "notes"), "query": "when does copper start sintering"}
    best = alone(make_lab(), team.scout, **options).result[0]
    assert (best.title, best.why) == ("a.md, line 5", "Copper sinters above 550 K.")
    pinned = make_lab(f"""
        agents: {{operator: {{tools: [search_notes]}}, scout: {{tools: [search_notes]}}}}
        tools: {{search_notes: {{pins: {{"{best.uri}": "{best.digest}"}}}}}}
    """)
    assert alone(pinned, team.scout, **options).error is None
    paper.write_text(paper.read_text().replace("550", "950"))
    assert "has changed" in alone(pinned, team.scout, **options).error


def test_the_analyst_gives_intervals_correlations_a_plot_and_anomalies_for_the_scout(lab, bench, scripted):
    values = [*range(1, 10), 100]
    seen = [team.Observation(**dict(c), value=value) for c, value in zip(bench.candidates, values, strict=False)]
    seen.append(team.Observation(name="lost", args={}, error="it broke"))
    summary = alone(lab, team.analyst, bench.goal, seen, plot=True, model=scripted({"answer": "One is odd."})).result
    assert (summary.best[0].name, summary.failed, summary.interpretation) == ("Ni9", 1, "One is odd.")
    assert summary.overall.interval == pytest.approx((14.5 - 2.2622 * 9.5350, 14.5 + 2.2622 * 9.5350), abs=0.01)
    assert [(found.feature, found.rho) for found in summary.correlations] == [("x", pytest.approx(1))]
    assert summary.plot.read_bytes().startswith(b"\x89PNG")
    alone(lab, team.scout, anomalies=summary.anomalies, board="main")
    assert [card["title"] for card in lab.board.list()] == ["Check Ni9"]


def test_the_archivist_recalls_what_happened_and_why_or_says_that_it_cannot(team_lab, bench, scripted, cli):
    @lw.agent(role="operator")
    async def earlier():
        await bench.assay(3)
        lw.reason("The glaze needs it.")
        await bench.fire(490, "vase")

    run = team_lab.run(earlier)
    team_lab.approve(run.waiting, edit={"temperature": 470}, reason="it cracked before")
    team_lab.resume(run)
    fact = alone(team_lab, team.archivist, "Why was the vase fired?").result.facts[0]
    assert (fact.run, fact.result) == (run.id, {"temperature": 470})
    assert all(part in fact.why for part in ("The glaze needs it.", "it cracked before", "Approved by"))
    assert "use temperature=470" in cli("recall", "corrections", "--json").json[0]["what"]
    assert alone(team_lab, team.archivist, "zirconia").result.answer == "The lab has no record of that."
    model = scripted(*({"answer": {"answer": "For its glaze.", "fact_numbers": [n]}} for n in (99, 0)))
    told = alone(team_lab, team.archivist, "vase", model=model).result
    assert (told.answer, told.facts) == ("For its glaze.", [fact])


def test_a_role_goes_on_by_its_numerical_method_when_its_model_does_not_know(lab, bench, scripted):
    seen = [team.Observation(**dict(bench.candidates[0]), value=1)]
    summary = alone(lab, team.analyst, bench.goal, seen, model=scripted({"unknown": "I know no chemistry."})).result
    assert (summary.interpretation, summary.best[0].value) == (None, 1)


@pytest.mark.parametrize(
    "saved",
    [
        b"x,metal\n1.5,Ni\n2,Cu\n",
        "x,metal\n１．５,Ni\n２,Cu\n".encode(),
        "My alloys;;\r\n\r\nX;Metal;note\r\n1,5;Ni;a\r\n;;\r\n2;Cu;\r\n".encode("utf-8-sig"),
        "metal\tx\r\nNi\t1.5\r\nCu\t2\r\nNi\t1.5\r\n".encode("utf-16"),
    ],
)
def test_candidates_read_the_same_however_a_spreadsheet_saved_them(tmp_path, saved):
    (path := tmp_path / "mine.csv").write_bytes(saved)
    read = team.read_candidates(path, ["x", "metal"])
    assert [one.args for one in read] == [{"x": 1.5, "metal": "Ni"}, {"x": 2, "metal": "Cu"}]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("x\n1", "no header row"),
        ("x,metal\n#DIV/0!,Ni", "line 2: x is #DIV"),
        ("x,metal\n1,", "line 2: metal is empty"),
        ("name,x,metal\na,1,Ni\na,2,Ni", "line 3"),
    ],
)
def test_a_bad_sheet_is_named_with_its_line(write, text, problem):
    with pytest.raises(lw.BadInput, match=problem):
        team.read_candidates(write("mine.csv", text), ["x", "metal"])
