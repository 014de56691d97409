"""Features share one ledger, so each reader must cope with what every other feature has written."""

import html
import re

import httpx
import pytest
from released.conftest import EXPECTED

import labwarden as lw


@lw.tool(effect="reversible", undo=lambda: None, rehearse=lambda: "open")
def valve():
    return "open"


@lw.agent
async def vent(fail: bool = False):
    await lw.send("vent", await valve())
    return 1 / (not fail)


def heat(temperature: float):
    return temperature


@pytest.fixture
def mixed(old):
    """The old store, and a run of each further sort."""
    done, failed, cancelled = (old.run(vent, {"fail": fail}) for fail in (False, True, False))
    for run in (done, failed):
        old.approve(run.waiting)
        old.resume(run)
    old.cancel(cancelled)
    old.undo(done)
    for options in ({"dry_run": True}, {"paused": True}, {"detach": True}):
        old.run(vent, **options)
    old.fork(EXPECTED["converse"], seed=1)
    old.replay(EXPECTED["fork"], execute=True)
    assert old.guard(heat, effect="read")(400) == 400
    with pytest.raises(lw.Refused, match="pending"):
        old.guard(heat, agent="other", effect="irreversible", wait=0)(400)
    return old


def test_each_method_reads_each_run(mixed):
    readers = [mixed.status, mixed.log, mixed.graph, mixed.trace, mixed.knobs, mixed.steering, mixed.authority]
    readers += [mixed.plans.list, mixed.nudges, mixed.transcript, lambda run: mixed.diff(run, EXPECTED["fork"])]
    for run in mixed.runs():
        for read in readers:
            read(run)
        if run.summary()["agent"] in ("vent", "screen", "converse", "optimise", "in_doubt"):  # the rest have no code
            assert mixed.replay(run).ok, run.summary()
        for format in ("prov", "otlp", "csv"):
            assert mixed.export(run, format=format, output=f"{run.id}.{format}").stat().st_size
        assert mixed.verify_export(mixed.export(run, format="ro-crate", output=run.id)).ok
    assert mixed.locate(*mixed.runs(), "outside").failed >= 2
    assert mixed.contracts.test({"version": 1})["changes"]
    assert mixed.metrics() and mixed.recall("ph") and mixed.verify().ok


def test_each_link_in_the_console_leads_to_a_page(mixed):
    with mixed.console(port=0) as console, httpx.Client(follow_redirects=True, timeout=60, trust_env=False) as browser:
        home = browser.get(console.link()).url
        seen, waiting, broken = set(), ["/"], []
        while waiting:
            link = waiting.pop()
            shape = re.sub(r"=[^&]*", "", link)  # one of each sort for each run
            if shape not in seen:
                seen.add(shape)
                reply = browser.get(home.join(link))
                broken += [(link, reply.status_code)] * (reply.status_code != 200)
                if reply.headers["content-type"].startswith("text/html"):
                    waiting += map(html.unescape, re.findall(r'<a [^>]*href="(/[^"#]*)', reply.text))
    assert (broken, len(seen) > 5 * len(mixed.runs())) == ([], True)
