"""A rule is never quietly false."""

import pytest

import labwarden as lw
from labwarden.values.cel import Condition, ConditionError

READING = {"log": "ok\0OVERHEAT", "a\0b": 1, "a\0c": 2, "bad": 3, "total": 4, "path": "a/b", "runs": [1, 2, 3]}


def holds(source):
    return Condition(source, ["result"]).holds({"result": READING})


@pytest.mark.parametrize(
    ("when", "status", "says"),
    [
        ("result.log.contains('OVERHEAT')", "aborted", "holds"),
        ("result.bad / result.total > 0.5", "paused", "Write double(a) / double(b)"),
    ],
)
def test_a_run_does_not_go_past_a_rule_that_was_meant_to_hold(make_lab, when, status, says):
    lab = make_lab(f'agents: {{go: {{tools: [read]}}}}\nescalate: [{{after: read, when: "{when}", do: abort}}]')

    @lw.tool(effect="sandboxed")
    def read() -> dict:
        return {name: READING[name] for name in ("log", "bad", "total")}

    @lw.agent
    async def go():
        await read()

    run = lab.run(go)
    assert run.status == {"aborted": "failed"}.get(status, status)
    assert says in (run.error or run.requests[0].why[0])


@pytest.mark.parametrize(
    "source",
    [
        r"result.log.contains('\x00') && size(result.log) == 11 && result['a\u0000c'] == 2",
        r"!result.log.contains('\\x00')",
        "double(result.bad) / double(result.total) > 0.5",
        "int(result.bad / result.total) == 0",
        "result.total / 2 == 2 && result.bad / result.total < 1",
        "result.total / 3 % 2 == 1",
        "result.path + '/c' == 'a/b/c' // 3 / 4",
        "result.runs[result.bad / 2] == 2",
    ],
)
def test_what_is_clear_holds(source):
    assert holds(source)


@pytest.mark.parametrize(
    "source",
    [
        "result.bad / result.total * 100 > 50",
        "(result.bad / result.total) * 100 >= 75 && result.path != ''",
        "result.total - result.bad / result.total == 4",
        "size(result.runs) / 2 == 1",
        "result.runs.exists(n, -n / 2 < -1)",
    ],
)
def test_a_dropped_remainder_that_decides_the_answer_is_an_error(source):
    with pytest.raises(ConditionError, match="divides whole numbers"):
        holds(source)
