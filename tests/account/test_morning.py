import pytest
from account import plant

import labwarden as lw


def night(lab, campaign):
    for size in range(20):
        lab.run(plant.job, {"size": size % 5, "steps": 2 if size < 7 else 60}, campaign=campaign)


@pytest.mark.parametrize("campaign", ["night", None])
def test_early_failures_are_counted_and_diagnosed(lab, cli, campaign):
    night(lab, campaign)
    morning = lab.morning()
    assert morning.verdict == "13 of 20 runs succeeded and 7 failed."
    source, by = morning.campaigns[0].to_diagnose
    assert lab.locate(source, by=by or None).suspects[0].condition.field == "args.steps"
    said = cli("status").out
    assert morning.verdict in said and f"labwarden locate {source}" in said
    assert lab.morning(run=lab.runs()[0]).campaigns[0].to_diagnose == (source, by)


def test_every_campaign_is_covered_and_the_troubled_one_is_first(lab, shift):
    shift("fail", strict=True, campaign="early")
    shift("ok", campaign="late")
    shift("heat", campaign="asking")
    morning = lab.morning()
    assert [campaign.title for campaign in morning.campaigns] == ["early", "asking", "late"]
    assert morning.verdict == (
        "Across 3 campaigns, 1 of 3 runs completed, 1 failed and 1 waits; 1 call failed; 1 request waits for a person."
    )
    assert lab.morning("late").verdict == "The call succeeded; the run completed."
    with pytest.raises(lw.BadInput, match="Did you mean 'late'"):
        lab.morning("lat")


def test_a_caught_failure_of_an_irreversible_call_comes_first(lab, shift):
    run = shift(*["ok"] * 5, "pour")
    morning = lab.morning()
    assert (
        morning.verdict == "The irreversible call pour failed. 5 of 6 calls succeeded and 1 failed; the run completed."
    )
    assert [(concern.run, concern.path) for concern in morning.concerns] == [(run.id, "shift/pour#0")]


def test_it_starts_where_this_person_last_looked(lab, shift, cli):
    colleague = lab.acting_as(lab.people.add("ada", ["view"]))
    shift("fail", strict=True, campaign="old")
    asking = shift("heat", campaign="open")
    shown = lab.morning()
    shift("ok", campaign="meanwhile")
    lab.mark_seen(shown.until)
    assert {campaign.title for campaign in lab.morning().campaigns} == {"open", "meanwhile"}
    assert len(colleague.morning().campaigns) == len(lab.morning(everything=True).campaigns) == 3
    assert lab.morning("old").campaigns[0].outcome == "failed"
    lab.cancel(asking)
    assert "cancelled" in cli("status", "--seen").out
    assert cli("status").out.strip() == "Nothing has happened since you last looked."
    with pytest.raises(lw.BadInput, match="not where a morning ended"):
        lab.mark_seen(shown.until + 1e6)


def test_only_a_repair_takes_the_place_of_its_parent(lab, shift):
    run = shift("ok", "fail")
    lab.fork(run, results={"shift/compute#1": {"energy": 0}})
    assert lab.morning().verdict.startswith("1 of 2 calls succeeded and 1 failed")
    repair = lab.fork(run, failed=True, set={"compute.steps": 60})
    (campaign,) = lab.morning().campaigns
    assert ([one["run"] for one in campaign.counted], len(campaign.runs)) == ([repair.id], 3)
    assert campaign.verdict == "All 2 calls succeeded; the run completed."
