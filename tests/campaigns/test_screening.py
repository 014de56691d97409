import pytest

import labwarden as lw
from labwarden.campaigns import CAMPAIGNS
from labwarden.campaigns.alloys import cells, meam

SCREEN = CAMPAIGNS["screen"]


@pytest.mark.parametrize(
    ("element", "cohesive"), [("Al", 3.353), ("Si", 4.63), ("Mg", 1.51), ("Cu", 3.54), ("Fe", 4.28)]
)
def test_pure_elements_have_the_cohesive_energies_of_the_potential_file(element, cohesive):
    assert meam.reference_energy(element) == pytest.approx(-cohesive, abs=1e-3)


def test_a_result_does_not_depend_on_what_was_calculated_before():
    some = [cells.split(candidate) for candidate in cells.pool()[::17]]
    forwards = [meam.relaxed(*one, 60) for one in some]
    assert forwards == [meam.relaxed(*one, 60) for one in reversed(some)][::-1]


@pytest.mark.parametrize("typed", ["Al3Cu fcc", "Cu4Al12 FCC", "Al0.75Cu0.25 fcc", " Al₃Cu  fcc ", "Al75 Cu25 fcc"])
def test_a_formula_reads_the_same_however_it_is_typed(typed):
    assert cells.split(typed) == ("Al12Cu4", "fcc")


@pytest.mark.parametrize(
    ("typed", "problem"), [("Ni3Al fcc", "no Ni"), ("Al2Cu fcc", "sixteenths"), ("Al3Cu", "fcc"), ("Al0 bcc", "fit")]
)
def test_a_bad_candidate_stops_the_run_before_it_starts(lab, typed, problem):
    with pytest.raises(lw.BadInput, match=problem):
        lab.run(SCREEN.target, {"candidates": ["Al3Cu fcc", typed]})
    assert lab.runs() == []


def test_too_few_steps_fail_the_check_and_a_denial_casts_nothing(make_lab):
    lab = make_lab(SCREEN.contract.read_text().replace("version: 1", ""))
    run = lab.run(SCREEN.target, {"candidates": ["Si2Fe14 hcp", "Al3Cu fcc"]})
    (failed,) = lab.log(run, failed=True)
    assert (failed["label"], failed["error_kind"]) == ("Si2Fe14 hcp", "CheckFailed")
    assert abs(meam.relaxed("Si2Fe14", "hcp", 60)["pressure"]) < 0.05 < abs(failed["result"]["pressure"])
    lab.deny(run.waiting, reason="no crucible")
    assert "no crucible" in lab.resume(run).result["ingot"]["skipped"]


def test_changing_one_candidate_runs_one_calculation_and_its_dependent(make_lab):
    lab = make_lab(SCREEN.contract.read_text().replace("version: 1", ""))
    candidates = [f"Mg{n}Cu{16 - n} fcc" for n in range(4, 13)]
    run = lab.run(SCREEN.target, {"candidates": candidates})
    lab.approve(run.waiting)
    fork = lab.fork(lab.resume(run), input={"candidates": [*candidates[:-1], "Al3Cu fcc"]})
    assert [(call["tool"], call["args"]["formula"]) for call in fork.calls() if not call["reused"]] == [
        ("relax", "Al12Cu4"),
        ("cast_ingot", "Al12Cu4"),
    ]


def test_the_team_searches_a_scientists_own_sheet(make_lab, tmp_path):
    lab = make_lab(CAMPAIGNS["alloys"].contract.read_text().replace("version: 1", ""))
    (sheet := tmp_path / "mine.csv").write_bytes(
        "Formula;Lattice\r\nAl0,75Cu0,25;FCC\r\nAl2MgSi;hcp".encode("utf-8-sig")
    )
    run = lab.run(CAMPAIGNS["alloys"].target, {"sheet": str(sheet)})
    lab.approve(run.waiting)
    assert [best["alloy"] for best in lab.resume(run).result["best"]] == ["Al12Cu4 fcc", "Al8Mg4Si4 hcp"]
