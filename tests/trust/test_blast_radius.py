"""Paths, URIs, values, rates, places and time windows."""

import asyncio
import datetime
import json
import math
import os
from pathlib import Path

import numpy
import pytest
from trust import rig
from trust.rig import ANYTHING, done, enforces, hot
from waiting import until

import labwarden as lw
from labwarden.trust.bounds import Bound, uri_is_under
from labwarden.trust.schedule import next_closing, next_opening


def test_paths_are_judged_after_normalising(make_lab, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "link").symlink_to(tmp_path)
    inside = ["out/a", "./out/new/../b", str(tmp_path / "out" / "c")]
    outside = ["out/../a", "out2/a", "out/link/a", "out/link/../a", "~/out/a", "", "out/\0"]
    lab = make_lab(ANYTHING + "tools: {save: {paths: {path: out}}}")
    run = rig.run(lab, *(["save", {"path": path}] for path in inside + outside))
    assert done("save") == inside
    assert run.result[len(inside) :] == ["refused: path"] * len(outside)


def test_a_link_made_while_a_call_waits_in_line_is_seen(make_lab, tmp_path):
    (tmp_path / "out").mkdir()

    @lw.tool(effect="reversible")
    def place(path: str):
        rig.did("place", path)
        os.symlink(tmp_path, path)

    @lw.agent(role="operator")
    async def twice():
        return [
            type(one).__name__ for one in await asyncio.gather(place("out/a"), place("out/a/b"), return_exceptions=True)
        ]

    lab = make_lab("agents: {operator: {tools: place}}\ntools: {place: {max_concurrent: 1, paths: {path: out}}}")
    assert lab.run(twice).result == ["NoneType", "Refused"]
    assert done("place") == ["out/a"]


@pytest.mark.parametrize(
    ("uri", "allowed"),
    [
        ("https://lab.example/data/a", True),
        ("HTTPS://LAB.example:443/data/x/../a?page=2", True),
        ("s3://bucket/staging/a", True),
        ("https://lab.example/data2", False),
        ("https://lab.example/data/../admin", False),
        ("https://lab.example/data/%2e%2e/admin", False),
        ("https://lab.example/data/%252e%252e/admin", False),
        ("https://lab.example/data%2Fa", False),
        ("https://lab.example.other.example/data", False),
        ("https://lab.example@other.example/data", False),
        ("https://other.example\\@lab.example/data", False),
        ("https://lab.example:8443/data", False),
        ("http://lab.example/data", False),
        ("s3://bucket/live/../staging/a", False),
        ("s3://bucket-live/staging/a", False),
    ],
)
def test_uris_match_by_whole_host_and_segment(uri, allowed):
    assert uri_is_under(uri, ["https://lab.example/data", "s3://bucket/staging/"]) == allowed


@pytest.mark.parametrize(
    "value", [math.nan, math.inf, None, True, "hot", 10**400, [400, 501], numpy.array([400, math.nan]), {"a": 400}]
)
def test_what_is_not_a_number_in_range_fails_a_limit(value):
    bound = Bound("limits", "settings.t", [300, 500], "K", "contract.yaml:3")
    bound.check("heat", {"settings": {"t": [300, numpy.float32(500)]}})
    with pytest.raises(lw.Refused):
        bound.check("heat", {"settings": {"t": value}})


def test_a_refusal_names_the_value_as_typed_and_the_line(make_lab):
    lab = make_lab(ANYTHING + "tools:\n  heat:\n    limits: {temperature: [300 K, 500 K]}")
    run = rig.run(lab, hot("226.85 °C"), hot("300 °C"))
    assert done("heat") == [500]
    assert "temperature 300 °C (573.15 K) is above the limit of 500 K (contract.yaml:5)" in run.calls()[1]["error"]


def test_a_rate_holds_across_runs_and_restarts(make_lab):
    lab = make_lab(ANYTHING + "tools: {heat: {rate: 2/h}}")
    rig.run(lab, hot(400))
    run = rig.run(lab, ["together", [hot(410), hot(420)]])
    assert lab.resume(run).status == "waiting"
    lab.reindex()
    assert lab.resume(run).to_json()["why"] == ["A call is queued: heat is limited to 2/h"]
    assert done("heat") == [400, 410]


def test_calls_over_a_rate_start_when_it_allows(make_lab):
    lab = make_lab(ANYTHING + "tools: {heat: {rate: 1 per 0.2 s}}")
    run = rig.run(lab, ["together", [hot(400), hot(410), hot(420)]])
    starts = [record.data["at"] for record in lab._store.read(run.id) if record.kind == "intent"]
    assert run.status == "completed"
    assert min(numpy.diff(starts)) >= 0.1999


@enforces("tools.*.max_concurrent")
def test_processes_take_turns_at_the_one_furnace(make_lab, cli):
    make_lab(ANYTHING + "tools: {furnace: {max_concurrent: 1}}")
    started = [cli.start(*rig.command(["look"], ["furnace", {"name": name}])) for name in "ab"]
    until(lambda: len(done("look")) == 2 and done("furnace"), 120)
    Path("a").touch()
    Path("b").touch()
    assert [json.loads(process.communicate()[0])["status"] for process in started] == ["completed"] * 2
    assert [name for name, _ in done() if name != "look"] == ["furnace", "emptied"] * 2


def test_the_place_of_a_killed_run_stays_taken_until_its_call_is_settled(make_lab, cli):
    lab = make_lab(ANYTHING + "tools: {furnace: {max_concurrent: 1}}")
    process = cli.start(*rig.command(["furnace", {"name": "a"}]))
    until(lambda: done("furnace"), 120)
    process.kill()
    process.wait()
    killed = until(lambda: next((run for run in lab.runs() if not run.live), None))
    Path("b").touch()
    second = rig.run(lab, ["furnace", {"name": "b"}])
    assert f"Resume or cancel run {killed.id}" in second.to_json()["why"][0]
    assert done("furnace") == ["a"]
    lab.settle(lab.resume(killed).waiting[0], "failed")
    lab.resume(killed)
    assert lab.resume(second).status == "completed"


def test_a_call_that_timed_out_keeps_its_place_while_it_still_acts(make_lab):
    @lw.tool(effect="reversible", timeout=0.05)
    def kiln():
        rig.did("in")
        until(lambda: lw.call().cancelled)
        rig.did("holds", lab._store.query("SELECT COUNT(*) FROM holds")[0][0])

    @lw.agent(role="operator")
    async def fire():
        await kiln()

    lab = make_lab("agents: {operator: {tools: kiln}}\ntools: {kiln: {max_concurrent: 1}}")
    assert "Timeout" in lab.run(fire).error
    assert done("holds") == [1]


def moment(text):
    return datetime.datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("windows", "now", "opens"),
    [
        (["Mon-Fri 08:00-18:00"], "2026-10-23T17:59+02:00", "2026-10-23T17:59+02:00"),
        (["Mon-Fri 08:00-18:00"], "2026-10-23T18:00+02:00", "2026-10-26T08:00+01:00"),  # the clocks go back
        (["Fri 22:00-06:00"], "2026-10-24T05:00+02:00", "2026-10-24T05:00+02:00"),
        (["Sat,Sun 9:00 - 12:00", "2026-10-21T06:00/2026-10-21T07:00"], "2026-10-20T00:00Z", "2026-10-21T06:00+02:00"),
    ],
)
def test_windows_open_in_the_facilitys_time_zone(windows, now, opens):
    assert next_opening(windows, moment(now), "Europe/Berlin") == moment(opens)


def test_quiet_hours_that_touch_end_together():
    quiet = ["22:00-07:00", "Sat-Sun 00:00-24:00"]
    assert next_closing(quiet, moment("2026-10-23T23:00Z"), "UTC") == moment("2026-10-26T07:00Z")
    assert next_closing(["00:00-24:00"], 1e9, "UTC") == math.inf
