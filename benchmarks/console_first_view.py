"""The first view of a run of 10,000 calls against that of a run of 100, in Chromium.

Each view is the first that a new console serves of that run, so nothing is cached. It lasts from asking for the
page until its rows are painted. One call in a hundred returns a megabyte.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from _measure import report, timed

import labwarden as lw

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import browsing

ROUNDS = 7
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


@lw.tool(effect="sandboxed")
async def measure(step: int) -> dict:
    return {"step": step, "trace": f"{step:08d}" * (125_000 if step % 100 == 50 else 20)}


@lw.agent
async def campaign(calls: int) -> None:
    for step in range(calls):
        await measure(step)


def view(lab, browser, run):
    with lab.console(port=0) as console, browser.new_context() as tabs:
        page = tabs.new_page()
        page.goto(f"{console.link()}&next=/inbox")

        def first_view():
            page.goto(f"{console.url}/runs/{run.id}")
            page.evaluate(PAINTED)

        first, _ = timed(first_view)
        assert page.locator(".tree .row").count() > 100
        rest, _ = timed(page.locator(".summary", has_text=f"{run.summary()['calls']:,} calls").wait_for)
        return first, first + rest


def main():
    if not browsing.chromium():
        return print(browsing.MISSING)
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, lw.Lab(store=folder) as lab:
        runs = [lab.run(campaign, {"calls": calls}) for calls in (100, 10_000)]
        with sync_playwright() as playwright:
            browser = browsing.launch(playwright)
            rounds = [[view(lab, browser, run) for run in runs] for _ in range(ROUNDS)]
    (short, _), (long, whole) = (
        map(statistics.median, zip(*views, strict=True)) for views in zip(*rounds, strict=True)
    )
    detail = f"{long * 1000:.0f} ms against {short * 1000:.0f} ms; totals follow at {whole * 1000:.0f} ms"
    return report("console: first view of 10,000 calls / of 100", long / short, at_most=2, detail=detail)


if __name__ == "__main__":
    main()
