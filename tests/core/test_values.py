import dataclasses
import datetime
import decimal
import enum
import json
import math
import zoneinfo
from collections import Counter, OrderedDict, namedtuple
from collections.abc import Iterable, Sequence
from typing import Annotated, TypedDict

import numpy as np
import pydantic
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import labwarden as lw
from labwarden.errors import Unencodable
from labwarden.values import units
from labwarden.values.canonical import digest, stored_text
from labwarden.values.decoding import decode, plain
from labwarden.values.encoding import encode
from labwarden.values.packing import Conversation, pack, unpack


@dataclasses.dataclass(frozen=True)
class Point:
    x: float
    tags: tuple


class Sample(pydantic.BaseModel):
    name: str
    where: Point

    @pydantic.field_validator("name")
    @classmethod
    def mark(cls, name):
        return name + "!"


class Lattice(enum.Enum):
    FCC = "fcc"


Pair = namedtuple("Pair", "low high")

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(min_value=2**52, max_value=2**200),
    st.floats(),
    st.text(st.characters(codec=None)),
    st.sampled_from(["$", "file", "blob"]),
    st.binary(),
    st.datetimes(timezones=st.sampled_from([None, datetime.UTC])),
    st.dates(),
    st.timedeltas(),
    st.uuids(),
    st.complex_numbers(),
)
values = st.recursive(
    scalars,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.tuples(inner, inner),
        st.dictionaries(st.text(max_size=3) | st.just("$") | st.integers(), inner, max_size=4),
        st.builds(Point, st.floats(), st.tuples(inner)),
    ),
    max_leaves=12,
)


def through_storage(value):
    blobs = {}
    text = stored_text(pack(encode(value), blobs, lambda name: False))
    return decode(unpack(json.loads(text), blobs.__getitem__))


@settings(max_examples=300)
@given(values, st.sampled_from([1, 1, 300]))
def test_any_value_keeps_its_value_and_digest(value, copies):
    value = value if copies == 1 else [value] * copies
    back = through_storage(value)
    assert repr(back) == repr(value)
    assert digest(encode(back)) == digest(encode(value))
    json.dumps(plain(encode(value)), allow_nan=False)


@settings(max_examples=60)
@given(npst.arrays(npst.scalar_dtypes(), npst.array_shapes(min_dims=0, min_side=0, max_side=4)))
def test_any_array_keeps_its_bytes(array):
    back = through_storage(array)
    assert (back.shape, back.dtype.newbyteorder("<")) == (array.shape, array.dtype.newbyteorder("<"))
    assert back.tobytes() == array.astype(back.dtype).tobytes()


AWKWARD = [
    np.mean([0.1, 0.2]),
    np.float32(0.1),
    np.int64(3),
    np.bool_(True),
    math.nan,
    -math.inf,
    -0.0,
    1.2e20,
    0.12345678901234568,
    10**30,
    (1, 2),
    b"\0\xff",
    {"b": 1, "a": 2},
    {"$": "blob", "digest": "x"},
    {1, 2},
    decimal.Decimal("1.10"),
    datetime.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin")),
    Lattice.FCC,
    Pair(1, 2),
    Counter("aab"),
    OrderedDict(b=1, a=2),
    range(1, 9, 2),
    Sample(name="Ni3Al", where=Point(1.0, ("a",))),
]


def test_awkward_results_are_the_same_on_the_first_run_and_after_a_reload(lab, make_lab):
    awkward = [*AWKWARD, units.registry().Quantity(2.5, "eV/angstrom**2"), units.registry().Quantity(20, "degC")]
    seen = []

    @lw.tool(effect="sandboxed")
    def produce(index: int):
        return awkward[index]

    @lw.agent
    async def collect():
        seen.append([await produce(index) for index in range(len(awkward))])
        await lw.ask("Go on?")
        return seen[-1]

    run = lab.run(collect)
    lab.answer(run.waiting[0], "yes")
    result = make_lab().resume(run.id).result
    assert repr(seen[0]) == repr(seen[1]) == repr(result) == repr(awkward)
    assert [call["outputs_digest"] for call in run.calls()] == [digest(encode(value)) for value in result]


def test_values_that_python_calls_equal_have_different_digests():
    assert len({digest(encode(value)) for value in (0, 0.0, -0.0, False, "0", (0,), [0], np.float32(0))}) == 8
    assert digest(encode({"a": 1, "b": 2})) == digest(encode({"b": 2, "a": 1}))


def test_an_object_whose_class_is_gone_keeps_its_fields_and_digest():
    stored = {"$": "object", "class": "gone:Result", "v": {"energy": 1.5}}
    assert decode(stored).energy == 1.5
    assert encode(decode(stored)) == stored


def test_a_stored_class_name_cannot_run_code():
    assert decode({"$": "object", "class": "subprocess:Popen", "v": {"args": "true"}}).args == "true"


@pytest.mark.parametrize("value", [object(), np.array([object()]), np.ma.array([1.0], mask=[True])])
def test_what_cannot_be_stored_whole_is_refused(value):
    with pytest.raises(Unencodable):
        encode({"nested": [value]})


def test_a_value_that_holds_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(Unencodable, match="holds itself"):
        encode(loop)


def test_a_file_matches_by_content_not_by_name(write):
    first, twin, other = write("a.txt", "same"), write("b.txt", "same"), write("c.txt", "other")
    digests = [digest(encode({"input": [lw.File(path)]})) for path in (first, twin, other)]
    assert digests[0] == digests[1] != digests[2]


def test_a_folder_is_a_file_whose_digest_follows_its_members(write, tmp_path):
    write("out/a.txt", "one")
    folder = lw.File(tmp_path / "out")
    assert folder.state() == "intact"
    write("out/deep/b.txt", "two")
    assert folder.state() == "changed"


def test_a_conversation_stores_each_message_once():
    talk, stored = Conversation(), {}
    for number in range(50):
        talk, fresh = talk.plus({"text": f"message {number}"}), {}
        packed = pack({"history": encode(talk)}, fresh, stored.__contains__)
        assert len(fresh) == 1
        stored |= fresh
    assert unpack(json.loads(stored_text(packed)), stored.__getitem__) == {"history": list(talk)}


@pytest.mark.parametrize(
    "typed",
    [450, "450", "450K", "450 K", "4.5e2 K", "176.85 °C", "176.85degC", "176.85 ºC", "176.85\u00a0℃", "0.45 kK"],
)
def test_a_temperature_reads_the_same_however_it_is_typed(typed):
    assert pydantic.TypeAdapter(Annotated[float, lw.Unit("K")]).validate_python(typed) == 450.0


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("3 kg", "measures"),
        ("300 C", "write °C"),
        ("1,5 K", "ambiguous"),
        ("1 000 K", "ambiguous"),
        ("hot", "not a number"),
        ("1 K**9**9**9", "not a known unit"),
        ("1 blorbs", "not a known unit"),
        (True, "not a number"),
    ],
)
def test_a_temperature_that_could_be_misread_is_refused(typed, cause):
    with pytest.raises(ValueError, match=cause):
        units.magnitude(typed, "K")


@pytest.mark.parametrize(
    ("typed", "unit", "expected"),
    [("1 nm", "angstrom", 10), ("2 1/ms", "Hz", 2000), ("1 g/cm^3", "kg/m**3", 1000), ("50 %", "dimensionless", 0.5)],
)
def test_compound_units_convert(typed, unit, expected):
    assert units.magnitude(typed, unit) == expected


@dataclasses.dataclass
class Cell:
    edge: float

    def __post_init__(self):
        self.volume = self.edge**3


class Fit(TypedDict):
    slope: float


def test_tools_may_be_written_as_scientists_write_them(lab):
    @lw.tool(effect="sandboxed")
    def fit(cell: Cell, xs: Sequence[float], ys: Iterable[float], reduce=np.mean) -> list[Fit | None]:
        return [{"slope": reduce(ys) / reduce(xs) * cell.volume}]

    @lw.tool(effect="sandboxed")
    def optimize():
        return scipy.optimize.minimize(lambda x: (x[0] - 2) ** 2, [0])

    @lw.agent
    async def analyse():
        return await fit(Cell(2), np.array([1.0, 3.0]), [4, 8]), round((await optimize()).x[0], 3)

    run = lab.run(analyse)
    assert run.result == ([{"slope": 24}], 2), run.error


Kelvin = Annotated[float, lw.Unit("K")]


@dataclasses.dataclass
class Recipe:
    temperature: Kelvin
    dose: float = 1

    def __post_init__(self):
        self.dose *= 1000


def test_units_reach_dataclasses_sub_agents_and_defaults(lab):
    @lw.tool(effect="read")
    def heat(recipe: Recipe, grid: np.ndarray):
        return recipe.temperature + recipe.dose + grid.sum()

    @lw.agent
    async def inner(temperature: Kelvin):
        return temperature

    @lw.agent
    async def outer(start: Kelvin = "26.85 °C"):
        return [start, await inner("126.85 degC"), await heat(Recipe("226.85 °C"), [1, 2])]

    assert lab.run(outer).result == [300, 400, 1503]
