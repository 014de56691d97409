import datetime
import importlib.util
import json

import pytest

import labwarden as lw
from labwarden import team
from labwarden.campaigns import reactor

NOW = datetime.datetime.now(datetime.UTC)


def window(start, end):
    return [(NOW + datetime.timedelta(hours=hours)).isoformat() for hours in (start, end)]


GOOD = {
    "objective": "Measure CO2 to CO",
    "budget": 12,
    "temperature_range": ["50 °C", "550 K"],
    "pressure": "1 MPa",
    "facility_window": window(-1, 48),
    "risk_cap": "medium",
    "data_destination": "tiled://dataset/cat_run",
    "notification": " ",
}

WORKFLOW = """
    from typing import Annotated
    import labwarden as lw
    from labwarden import team

    @lw.tool(effect="irreversible", cost=lambda hours: {"lab_hours": hours})
    def react(
        temperature: Annotated[float, lw.Unit("K")] = 400,
        pressure: Annotated[float, lw.Unit("bar")] = 5,
        destination: str = "tiled://dataset/cat_run/1",
        hours: float = 1,
    ):
        return "ran"

    TRIES = [{}, {"temperature": 310}, {"temperature": 520}, {"pressure": 11}, {"destination": "tiled://dataset/x"}]

    @lw.agent(role="operator")
    async def task(form: team.TaskForm):
        codes = []
        for args in [*TRIES, {"hours": 12}]:
            try:
                codes.append(await react(**args))
            except lw.Refused as refusal:
                codes.append(refusal.code)
        return codes
"""


@pytest.fixture
def forms(make_lab, write):
    lab = make_lab("""
        budget: {lab_hours: 100}
        agents: {operator: {tools: [react]}}
        tools: {react: {approvals: 0, limits: {temperature: [300 K, 500 K]}}}
    """)
    lab.forms.add("task", f"{write('task.py', WORKFLOW)}:task")
    return lab


def test_a_form_narrows_the_contract_and_never_widens_it(forms):
    assert forms.forms.submit("task", GOOD).result == ["ran", "limit", "limit", "limit", "uri", "budget"]
    assert set(forms.forms.submit("task", {**GOOD, "risk_cap": "Low"}).result) == {"ceiling"}


def test_nothing_starts_before_the_forms_window(forms):
    run = forms.forms.submit("task", {**GOOD, "facility_window": window(24, 48)})
    assert (run.status, [call["status"] for call in run.calls() if call["status"] == "ok"]) == ("waiting", [])


def test_each_of_the_eight_guardrails_gets_its_own_message_and_nothing_runs(forms):
    bad = {
        "objective": " ",
        "budget": 25,
        "temperature_range": [300, "300 °C"],
        "pressure": 0,
        "facility_window": window(-5, -1),
        "risk_cap": "High",
        "data_destination": "tiled://dataset.evil/cat_run",
        "notification": "ana",
    }
    with pytest.raises(lw.BadInput) as raised:
        forms.forms.submit("task", bad)
    assert (list(raised.value.fields), forms.runs()) == (forms.forms.list()[0]["order"], [])
    assert "573.15 K is above the facility's maximum of 550 K" in raised.value.fields["temperature_range"]


def test_a_window_must_lie_within_the_labs_hours():
    class Weekdays(team.TaskForm):
        availability = ("Mon-Fri 08:00-13:00", "Mon-Fri 13:00-18:00")

    assert Weekdays(**{**GOOD, "facility_window": "2999-01-01T09:00/2999-01-01T17:00"}).facility_window[1].hour == 17
    with pytest.raises(ValueError, match="available only"):
        Weekdays(**{**GOOD, "facility_window": "2999-01-01T09:00/2999-01-02T09:00"})


def test_a_form_saved_by_a_windows_editor_is_submitted_from_the_shell(forms, cli, tmp_path):
    text = "".join(f"{name}: {value}\r\n" for name, value in GOOD.items())
    (tmp_path / "form.yaml").write_bytes(text.encode("utf-16"))
    assert cli("form", "submit", "task", "form.yaml", "--json").json["result"][:2] == ["ran", "limit"]


def test_a_users_own_form_binds_a_plain_run_too(team_lab, bench):
    class Assays(team.Form):
        most: float

        def narrowing(self):
            return {"tools": {"assay": {"limits": {"x": [0, self.most]}}}}

    @lw.agent(role="operator")
    async def lead(form: Assays):
        form.accept()
        await bench.assay(5)

    assert "above the limit of 4" in team_lab.run(lead, {"form": {"most": 4}}).error
    assert team_lab.forms.submit(lead, {"most": 5}).status == "completed"


def test_an_address_with_no_mail_channel_is_an_error_and_not_a_silence(forms):
    with pytest.raises(lw.BadInput) as raised:
        forms.forms.submit("task", {**GOOD, "notification": "ana@lab.example"})
    assert "no mail channel for ana@lab.example" in raised.value.fields["notification"]


@pytest.mark.parametrize(
    ("text", "kelvin"),
    [
        ("100 to 200 °C", (373.15, 473.15)),
        ("300-500", (300, 500)),
        ("300 K → 500 K", (300, 500)),
        ("300/500", (300, 500)),
    ],
)
def test_any_form_reads_a_range_from_text(text, kelvin):
    assert team.TaskForm(**{**GOOD, "temperature_range": text}).temperature_range == kelvin

    class Own(team.Form):
        span: tuple[team.forms.Kelvin, team.forms.Kelvin]

    assert Own(span="100 to 200 °C").span == (373.15, 473.15)
    with pytest.raises(ValueError, match="only one end has a unit"):
        Own(span=[100, "200 °C"])


def test_a_form_says_when_no_contract_holds_it(forms, cli):
    assert "narrows the contract contract.yaml" in forms.forms.list()[0]["held_to"]
    assert "No contract: only the form's own limits hold" in cli("form", "add", "loose", "task.py:task").out


@pytest.mark.parametrize(
    ("change", "why"), [({"risk_cap": "Low"}, "irreversible"), ({"budget": 1}, "only 1 can be spent")]
)
def test_a_form_that_allows_no_step_fails_and_says_why(needs, cli, change, why):
    needs(importlib.util.find_spec("cantera"), "Cantera is not installed. Install labwarden's `science` extra.")
    ended = cli("form", "submit", "labwarden.campaigns.reactor:hydrogenate", json.dumps(GOOD | change), "--json")
    assert (ended.code, ended.json["status"]) == (1, "failed")
    assert all(words in str(ended.json["error"]) for words in ("none of it was done", why))


def test_the_reactors_table_and_summary_say_what_ran(needs, lab):
    needs(importlib.util.find_spec("cantera"), "Cantera is not installed. Install labwarden's `science` extra.")
    form = GOOD | {"budget": 6, "temperature_range": [300, 500]}
    run = lab.forms.submit(reactor.hydrogenate, form)
    lab.approve(run.waiting)
    for request in lab.resume(run).waiting:
        lab.approve(request, edit={"temperature": "450 K"})
    result = lab.resume(run).result
    assert {(row["catalyst"][-5:], row["edited"]) for row in result["runs"]} == {("450 K", "temperature 500 → 450 K")}
    assert "Ni10Cu10 450 K" in result["summary"]
    assert [(row["limit"], row["left"]) for row in lab.budget(run) if row["unit"] == "lab_hours"] == [(6, 0)]
