"""What people type is read by the type of its field, and one reader takes quantities and ranges."""

import subprocess
import sys
import textwrap
from typing import Annotated

import pytest

import labwarden as lw
from labwarden.values import units

pytestmark = pytest.mark.sqlite_only

WORKFLOW = """
import labwarden as lw

@lw.tool(effect="sandboxed")
def relax(version: str = "1.0", mixing: float = 0.2) -> list:
    return [version, mixing]

@lw.tool(effect="sandboxed")
def name_build() -> str:
    return "1.0"

@lw.agent
async def listen(count: int) -> list:
    return [(await lw.receive()).body for _ in range(count)]

@lw.agent
async def tune() -> list:
    async def read():
        return [await lw.knob("build", "1.0"), await lw.knob("mixing", 0.2), await lw.knob("hot", False)]
    await read()
    return [await lw.ask("Share?", type=float), await lw.ask("Build?", type=str | None), *await read()]

@lw.agent
async def compute() -> list:
    return [*await relax(), await name_build()]
"""


def test_a_message_from_the_shell_arrives_as_it_was_typed(lab, cli, write):
    sent = ["[draft] use 700 eV", "[urgent] stop", "1.10", "1e3", '"quoted" words', "5", '{"a": 1.0}']
    run = lab.run(f"{write('flow.py', WORKFLOW)}:listen", {"count": len(sent)})
    assert [cli("send", run.id, text).code for text in sent] == [0] * len(sent)
    assert "not JSON" in cli("send", run.id, '{"a": 1').err
    assert lab.resume(run).result == [*sent[:5], 5, {"a": 1.0}]


def test_answers_and_knobs_are_read_by_their_types(lab, cli, write):
    run = lab.run(f"{write('flow.py', WORKFLOW)}:tune")
    for name, text in [("build", "2.10"), ("mixing", ".5"), ("hot", "yes")]:
        assert cli("knob", run.id, name, text, "--reason", "trying").code == 0
    assert "not a plain number" in cli("answer", run.waiting[0], "half").err
    assert cli("answer", run.waiting[0], ".5").code == 0
    assert cli("answer", lab.resume(run).waiting[0], "1.10").code == 0
    assert lab.resume(run).result == [0.5, "1.10", "2.10", 0.5, True]


def test_a_fork_s_changes_are_read_by_their_types(lab, cli, write):
    run = lab.run(f"{write('flow.py', WORKFLOW)}:compute")
    changes = ["--set", "relax.version=7", "--set", "relax.mixing=.5", "--at", "compute/name_build#0", "--result", "2"]
    assert cli("fork", run.id, *changes, "--json").json["result"] == ["7", 0.5, "2"]


def test_help_gives_a_flag_no_type(cli):
    for words in ([], ["fork"], ["grant", "add"]):
        shown = cli(*words, "--help").out
        assert "--help" in shown
        assert "<bool>" not in shown


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ("100 to 200 °C", [373.15, 473.15]),
        ("300-500", [300, 500]),
        ("300–500 K", [300, 500]),
        ("-20 to -5 °C", [253.15, 268.15]),
        ("−20–5 ℃", [253.15, 278.15]),
        (".5..1.5", [0.5, 1.5]),
        ("1e-3-5e-3", [0.001, 0.005]),
        ("25 °C to 500 K", [298.15, 500]),
        ("300 K to 500", [300, 500]),
    ],
)
def test_a_range_is_read_as_people_write_it(text, ends):
    assert units.read_range(text, "K") == ends


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("100 °C to 200", "only one end has a unit"),
        ("-20-5 °C", "may be a minus sign"),
        ("1,000 to 2,000", "no separators"),
        ("0...5", "more than one range"),
        ("500 to 300", "lowest value is above"),
        ("300 to 400 to 500", "not a range"),
        ("1-" * 100_000, "not a range"),
    ],
    ids=lambda text: text[:20],
)
def test_a_range_that_is_not_clear_is_refused_with_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        units.read_range(text, "K")


def tool_in(unit):
    @lw.tool(effect="sandboxed")
    def drive(level: Annotated[float, lw.Unit(unit)]) -> float:
        return level

    @lw.agent
    async def go(levels: list, pause: bool = False) -> list:
        if pause:
            await lw.ask("Ready?")
        found = []
        for level in levels:
            try:
                found.append(await drive(level))
            except lw.Refused as refusal:
                found.append(str(refusal))
        return found

    return go


def test_a_contract_and_a_knob_take_a_range_as_text(make_lab):
    lab = make_lab("agents: {go: {tools: [drive]}}\ntools: {drive: {limits: {level: 100 to 200 °C}}}")
    run = lab.run(tool_in("K"), {"levels": [150, 400, "190 °C", "400-450"], "pause": True})
    lab.turn_knob(run, "limit.drive.level", "110–150 °C", "a weak seal")
    lab.answer(run.waiting[0], "yes")
    cold, fine, hot, both = lab.resume(run).result
    assert "below the limit of 373.15 K" in cold
    assert fine == 400
    assert "above the limit of 423.15 K" in hot
    assert "is a range, and one value is wanted" in both


@pytest.mark.parametrize(
    ("given", "unit", "cause"),
    [
        ("3000 rpm", "Hz", "an angle or turns"),
        ("3000 /min", "rpm", "an angle or turns"),
        ("50 Hz", "rad/s", "cycles"),
        ("30 °", "%", "an angle or turns"),
        ("5 mSv/h", "Gy/s", "absorbed dose"),
        ("5 kBq", "Hz", "decays"),
        ("5 cps", "Bq", "counts"),
        ("5 count", "%", "counts"),
        ("5 mL/L", "mg/g", "by volume"),
        ("5 %", "mg/g", "by mass"),
        ("3 dB", "%", "logarithmic"),
        ("10 sccm", "mL/min", "standard conditions"),
        ("10 slm", "W", "standard conditions"),
    ],
)
def test_a_conversion_that_is_not_certain_is_refused(lab, given, unit, cause):
    (refusal,) = lab.run(tool_in(unit), {"levels": [given]}).result
    assert cause in refusal
    assert f"not certain; give it in {unit}" in refusal


def test_a_limit_in_rpm_is_not_taken_for_one_in_hertz(make_lab):
    lab = make_lab("agents: {go: {tools: [drive]}}\ntools: {drive: {limits: {level: [0 rpm, 3000 rpm]}}}")
    with pytest.raises(lw.BadInput, match=r"contract.yaml:3.*not certain"):
        lab.run(tool_in("Hz"), {"levels": ["300 Hz"]})


@pytest.mark.parametrize(
    ("given", "unit", "right"),
    [
        ("760000 mTorr", "Pa", 101325),
        ("0 psig", "bar", 1.01325),
        ("2 barg", "kPa", 301.325),
        ("1 barg", "psig", 14.5037738),
        ("500 mbarg", "bara", 1.51325),
        ("250 sccm", "slm", 0.25),
        ("5 ppb", "ppm", 0.005),
        ("60 RPM", "rad/s", 6.2831853),
        ("180 °", "rad", 3.1415927),
        ("1 kHz", "1/s", 1000),
        ("1 Ci", "MBq", 37000),
        ("1 rem", "mSv", 10),
    ],
)
def test_lab_units_convert(given, unit, right):
    assert units.magnitude(given, unit) == pytest.approx(right)


@pytest.mark.parametrize("module", ["numpy", "pint", "pydantic", "pydantic.main"])
def test_a_module_that_is_half_imported_crashes_nothing(module):
    """As another thread sees it: in `sys.modules`, with nothing in it yet."""
    program = f"""
        import dataclasses, sys, types
        from labwarden.values.decoding import decode
        from labwarden.values.encoding import encode

        @dataclasses.dataclass
        class Cell:
            edge: float

        sys.modules[{module!r}] = types.ModuleType({module!r})
        class Name(str): ...
        value = (Cell(2.5), {{1}}, Name("a"))
        assert decode(encode(value)) == value
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True, check=False)
    assert done.stderr == ""
