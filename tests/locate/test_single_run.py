import random
from dataclasses import replace

from labwarden.locate import locate
from labwarden.locate.ranker import fit, shipped_ranker
from labwarden.locate.signals import signals_of
from labwarden.locate.steps import rank_steps
from labwarden.traces import Step, Trace

CONVERSATION = [
    Step(0, "lead", "instruction", "message", "Find the melting point."),
    Step(1, "coder", "implementation", "message", "I will assume a placeholder.\n```python\nprint(t)\n```"),
    Step(2, "shell", "report", "observation", "NameError: t", error="NameError"),
    Step(3, "checker", "report", "message", "Unfortunately that failed."),
    Step(4, "lead", "report", "message", "No answer."),
]


def ranked(steps):
    return locate([Trace("r", steps, "fail")]).runs[0]


def test_an_error_is_blamed_on_its_caller_with_evidence():
    step, _, evidence = ranked(CONVERSATION).short_list()[0]
    assert step.index == 1
    assert "error" in " ".join(evidence)


def test_a_call_that_never_worked_outranks_one_that_a_retry_cured():
    actions = [("fetch", "Busy"), ("fetch", None), ("relax", None), ("simulate", "Diverged"), ("plot", None)]
    assert ranked([Step(at, "a", action, error=error) for at, (action, error) in enumerate(actions)]).indexes[0] == 3


def test_agents_names_do_not_matter():
    renamed = [replace(step, agent=step.agent[::-1]) for step in CONVERSATION]
    assert ranked(renamed).scores == ranked(CONVERSATION).scores


def test_a_run_ranks_the_same_alone_and_among_others():
    traces = [Trace(str(at), CONVERSATION[:size], "fail") for at, size in enumerate((2, 0, 5, 1, 3))]
    assert [list(run.scores) for run in locate(traces).runs] == [list(ranked(trace.steps).scores) for trace in traces]


def test_calls_in_one_message_are_listed_once():
    run = ranked([Step(0, "a", "x"), Step(0, "a", "y", error="Bad"), Step(1, "a", "z")])
    assert (run.n_steps, list(run.indexes), run.actions[0]) == (2, [0, 1], "y")


def test_the_shipped_weights_cover_exactly_the_signals():
    assert list(shipped_ranker().weights) == list(signals_of([(CONVERSATION, "")]))


def test_fitting_learns_a_pattern_that_holds_on_new_runs():
    rng = random.Random(0)
    faults = [rng.randrange(1, 8) for _ in range(60)]
    traces = [
        Trace(
            "r",
            [Step(at, "a", "report", "message", f"{'stuck' if at == fault else 'going'} {at}") for at in range(8)],
        )
        for fault in faults
    ]
    assert [run.indexes[0] for run in rank_steps(traces[40:], fit(traces[:40], faults[:40]))] == faults[40:]
