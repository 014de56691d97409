import asyncio
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

import labwarden as lw

Kelvin = Annotated[float, lw.Unit("K")]
executed = []


@pytest.fixture(autouse=True)
def no_calls_yet():
    executed.clear()


@dataclass
class Energy:
    value: float
    converged: bool = True


@lw.tool(effect="sandboxed", cost={"gpu_hours": 2}, check=lambda energy: energy.value < 1000)
async def dft(size: int, cutoff: float = 300) -> Energy:
    executed.append(("dft", size, cutoff))
    if size >= 30 and cutoff < 400:
        raise RuntimeError("SCF did not converge")
    return Energy(size * 1.5)


@lw.tool(effect="sandboxed", cost={"gpu_hours": 1})
async def refine(energy: float) -> dict:
    executed.append(("refine", energy))
    return {"energy": energy - 0.25, "forces": np.zeros(2)}


@lw.agent(role="operator")
async def examine(size: int) -> float | None:
    try:
        return (await refine((await dft(size)).value))["energy"]
    except lw.ToolFailed:
        return None


@lw.agent(role="operator")
async def survey(sizes: list[int], in_turn: bool = False):
    return [await examine(size) for size in sizes] if in_turn else await asyncio.gather(*map(examine, sizes))


def everything_stored(lab):
    return lab._store.query("SELECT chain, seq, body FROM records ORDER BY chain, seq"), lab._store.query(
        "SELECT digest FROM blobs ORDER BY digest"
    )


@pytest.fixture
def surveyed(lab):
    run = lab.run(survey, {"sizes": [10, 20, 30, 40]})
    executed.clear()
    return run


def test_an_edited_result_reruns_only_its_dependents_and_leaves_the_parent_alone(lab, surveyed):
    before = [record.body for record in lab._store.read(surveyed.id)]
    fork = lab.fork(surveyed, results={"survey/examine#1/dft#0": {"value": 7.0}})
    assert fork.result == [14.75, 6.75, None, None]
    assert executed == [("refine", 7.0)]
    assert (fork.executed, fork.reused, fork.rehearsed, fork.edited) == (1, 4, 0, 1)
    assert [record.body for record in lab._store.read(surveyed.id)] == before
    assert lab.verify().ok


def test_calls_are_reused_when_their_position_moves_and_each_at_most_once(lab, surveyed):
    fork = lab.fork(surveyed, input={"sizes": [5, 20, 10, 10]})
    assert fork.result == [7.25, 29.75, 14.75, 14.75]
    assert sorted(call[1] for call in executed if call[0] == "dft") == [5, 10]


def test_failed_calls_rerun_with_a_changed_argument_on_the_same_budget(lab, surveyed):
    fork = lab.fork(surveyed, failed=True, set={"dft.cutoff": 520})
    assert fork.result == [14.75, 29.75, 44.75, 59.75]
    assert sorted(executed) == [("dft", 30, 520), ("dft", 40, 520), ("refine", 45), ("refine", 60)]
    assert lab.budget(surveyed.campaign)[0]["spent"] == 10 + 6


def test_set_without_failed_reruns_every_call_that_it_changes(lab, surveyed):
    assert lab.fork(surveyed, set={"dft.cutoff": 300}).executed == 0
    lab.fork(surveyed, set={"dft.cutoff": 520})
    assert sorted(call[1] for call in executed if call[0] == "dft") == [10, 20, 30, 40]


def test_a_fork_of_a_fork_keeps_the_earlier_edits(lab, surveyed):
    first = lab.fork(surveyed, failed=True, set={"dft.cutoff": 520}, results={"survey/examine#0": -1.0})
    executed.clear()
    second = lab.fork(first, input={"sizes": [10, 20, 30, 40, 50]})
    assert second.result == [-1, 29.75, 44.75, 59.75, 74.75]
    assert sorted(executed) == [("dft", 50, 520), ("refine", 75)]
    assert lab.fork(second, input={"sizes": [20]}).result == [29.75]  # the edit was of another size


def test_a_changed_tool_reruns_unless_only_failures_are_asked_for(lab, surveyed, monkeypatch):
    monkeypatch.setattr(dft, "version", "2")
    assert lab.fork(surveyed, failed=True).executed == 2
    assert lab.fork(surveyed).executed == 4


def test_an_edit_takes_the_types_of_the_recorded_result(lab):
    @lw.agent
    async def strain():
        return float((await refine(1.0))["forces"].sum())

    fork = lab.fork(lab.run(strain), results={"strain/refine#0": {"energy": 1, "forces": [1.5, 2]}})
    assert fork.result == 3.5


@pytest.mark.parametrize(
    ("edits", "says"),
    [
        ({"results": {"survey/examine#1/dtf#0": 1}}, "Did you mean 'survey/examine#1/dft#0'"),
        ({"results": {"survey/examine#1/dft#0": {"value": "low"}}}, "value: should be a valid number"),
        ({"results": {"survey/examine#1/dft#0": {"value": 5000}}}, "fails the check of dft"),
        ({"results": {"survey/examine#1/refine#0": {"enrgy": 1}}}, "Did you mean 'energy'"),
        ({"results": {"survey/examine#1": "low"}}, "valid number"),
        ({"set": {"dft.cutof": 520}}, "Did you mean 'dft.cutoff'"),
        ({"set": {"dtf.cutoff": 520}}, "Did you mean 'dft.cutoff'"),
        ({"set": {"dft.cutoff": "high"}}, "cutoff: should be a valid number"),
        ({"input": {"size": [1]}}, "Did you mean 'sizes'"),
        ({"input": [1]}, "names the arguments"),
        ({"knobs": {"budget.gpu_hour": 1}}, "Did you mean 'budget.gpu_hours'"),
        ({"prompt": "Be brief."}, "called no model"),
        ({"faild": True}, "Did you mean 'failed'"),
    ],
)
def test_an_edit_that_does_not_fit_is_refused_and_nothing_is_stored(lab, surveyed, edits, says):
    before = everything_stored(lab)
    with pytest.raises(lw.BadInput, match=says):
        lab.fork(surveyed, **edits)
    assert everything_stored(lab) == before


def test_a_preview_executes_and_stores_nothing_and_gives_the_cost(lab, surveyed):
    before = everything_stored(lab)
    preview = lab.preview(surveyed, input={"sizes": [10, 21, 30, 40]})
    assert (executed, everything_stored(lab)) == ([], before)
    assert [(call.path, call.why) for call in preview.certain] == [("survey/examine#1/dft#0", "its inputs changed")]
    assert [call.path for call in preview.may] == ["survey/examine#1/refine#0"]
    assert preview.cost == {"certain": {"gpu_hours": 2}, "likely": {"gpu_hours": 2}, "with_all": {"gpu_hours": 3}}
    assert lab.fork(surveyed, input={"sizes": [10, 21, 30, 40]}).reused == preview.reused


def test_a_preview_sees_past_the_first_new_call_of_a_loop(lab):
    run = lab.run(survey, {"sizes": [30, 10, 40], "in_turn": True})
    preview = lab.preview(run, failed=True, set={"dft.cutoff": 520})
    assert [call.args for call in preview.certain + preview.likely] == [{"size": n, "cutoff": 520} for n in (30, 40)]
    assert (len(preview.certain), preview.cost["likely"]) == (1, {"gpu_hours": 4})


def test_another_contract_judges_the_reused_calls_too(lab, surveyed):
    tighter = {"version": 1, "agents": {"operator": {"tools": ["dft", "refine"]}}}
    fork = lab.fork(surveyed, contract={**tighter, "tools": {"dft": {"limits": {"size": [0, 35]}}}})
    assert (fork.status, executed) == ("failed", [])
    assert "size 40 is above the limit" in fork.error


def test_a_fork_keeps_its_parents_narrowing_and_requester(lab):
    run = lab.run(survey, {"sizes": [10]}, narrow={"tools": {"dft": {"limits": {"size": [0, 15]}}}}, requester="ada")
    fork = lab.fork(run, input={"sizes": [20]})
    assert "above the limit" in fork.error
    assert fork._journal.start["requester"] == "ada"


def test_the_seed_is_kept_unless_it_is_changed(lab):
    @lw.agent
    async def guess():
        return (await refine(lw.random().random()))["energy"]

    run = lab.run(guess, seed=1)
    assert (lab.fork(run).result, lab.fork(run).executed) == (run.result, 0)
    assert lab.fork(run, seed=2).result == lab.run(guess, seed=2).result != run.result


def test_an_answer_and_a_message_can_be_changed(lab):
    @lw.agent
    async def messenger(text):
        await lw.send("talk", text)

    @lw.agent
    async def talk():
        await messenger("hello")
        return (
            (await lw.receive()).body,
            await lw.ask("How hot?", type=Kelvin),
            await lw.ask("Go?", choices=["yes", "no"]),
        )

    run = lab.run(talk)
    for answer in ("400 K", "yes"):
        lab.answer(run.waiting[0], answer)
        lab.resume(run)
    fork = lab.fork(run, results={"talk/messenger#0/send#0": "goodbye", "talk/ask#0": "100 °C"})
    assert fork.result == ("goodbye", 373.15, "yes")
    with pytest.raises(lw.BadInput, match="Did you mean 'yes'"):
        lab.fork(run, results={"talk/ask#1": "yess"})


def test_a_field_of_an_argument_can_be_set(lab):
    @lw.tool(effect="sandboxed")
    async def report(energy: Energy) -> bool:
        return energy.converged

    @lw.agent
    async def reporter():
        return await report(Energy(1.0))

    run = lab.run(reporter)
    assert lab.fork(run, set={"report.energy.converged": False}).result is False
    with pytest.raises(lw.BadInput, match="no tool argument"):
        lab.fork(run, set={"report.energy.convergd": False})


def test_an_edit_that_the_fork_never_reaches_is_reported(lab, surveyed):
    fork = lab.fork(surveyed, input={"sizes": [10]}, results={"survey/examine#1/dft#0": {"value": 1}})
    assert fork.unreached == ["survey/examine#1/dft#0"]


def test_a_fork_stores_only_what_is_new(lab):
    def records_of_fork(count):
        run = lab.run(survey, {"sizes": [1] * count, "in_turn": True})
        fork = lab.fork(run, results={f"survey/examine#{count - 1}/dft#0": {"value": 2.0}})
        return [record.kind for record in lab._store.read(fork.id)]

    assert records_of_fork(60) == records_of_fork(3)


def test_an_input_file_with_new_content_or_a_purged_output_is_not_reused(lab, tmp_path):
    @lw.tool(effect="sandboxed")
    def convert(structure: lw.File) -> lw.File:
        executed.append("convert")
        (output := lw.call().folder / "out.txt").write_text(structure.read_text().upper())
        return lw.File(output)

    @lw.agent
    async def conversion(structure: lw.File):
        return await convert(structure)

    (source := tmp_path / "POSCAR").write_text("ni3al")
    run = lab.run(conversion, {"structure": str(source)})
    assert lab.fork(run).executed == 0
    source.write_text("cu3au")
    changed = lab.fork(run)
    assert (changed.executed, changed.result.read_text()) == (1, "CU3AU")
    changed.result.path.unlink()
    assert "is missing" in lab.preview(changed).certain[0].why
    assert lab.fork(changed).result.read_text() == "CU3AU"
    verification = lab.verify()
    assert verification.ok
    assert any(str(changed.result.path) in missing for missing in verification.missing)


def test_a_fork_can_be_stored_for_another_process_to_drive(lab, surveyed):
    fork = lab.fork(surveyed, detach=True, input={"sizes": [10, 11]})
    assert (executed, [run.id for run in lab.due()]) == ([], [fork.id])
    assert lab.resume(fork).result == [14.75, 16.25]
    assert fork.reused == 2
