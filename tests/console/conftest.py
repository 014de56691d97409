import contextlib
import re
import shutil
from pathlib import Path

import browsing
import httpx
import pytest
from waiting import until

HERE = Path(__file__).parent
PATIENCE = 120_000  # ms; it only guards against a hang


@pytest.fixture
def lab(make_lab):
    return make_lab((HERE / "workshop.yaml").read_text().removeprefix("version: 1\n"))


@pytest.fixture
def start(lab):
    """`start("react", temperatures=[400])` runs an agent of workshop.py until it ends or waits."""
    return lambda agent, **given: lab.run(f"{HERE / 'workshop.py'}:{agent}", given, campaign="trials")


@pytest.fixture
def copy_of_workshop(tmp_path):
    return Path(shutil.copy(HERE / "workshop.py", tmp_path / "copied_workshop.py"))


@pytest.fixture
def console(lab):
    with lab.console(port=0) as console:
        yield console
        until(lambda: not console._site.resumer.busy)


@pytest.fixture
def stranger(console):
    with httpx.Client(base_url=console.url, trust_env=False, timeout=PATIENCE / 1000) as client:
        yield client


@pytest.fixture
def owner(console):
    """A client that has followed a one-time link, and sends its page's CSRF token."""
    with httpx.Client(base_url=console.url, trust_env=False, timeout=PATIENCE / 1000) as client:
        page = client.get(console.link(), follow_redirects=True)
        client.headers["X-CSRF-Token"] = re.search(r'name="csrf" content="(.+?)"', page.text)[1]
        yield client


@pytest.fixture(scope="module")
def browser(needs):
    """Not for the whole session: while Playwright is open, its event loop counts as running in this thread."""
    needs(browsing.chromium(), browsing.MISSING)
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright, contextlib.closing(browsing.launch(playwright)) as browser:
        yield browser


@pytest.fixture
def page(browser, console):
    """Signed in as the owner. A browser error fails the test, unless it has words from `page.expected_errors`."""
    with contextlib.closing(browser.new_context(base_url=console.url, viewport={"width": 1360, "height": 850})) as tabs:
        tabs.set_default_timeout(PATIENCE)
        page = tabs.new_page()
        errors, page.expected_errors = [], []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(console.link())
        yield page
        assert [error for error in errors if not any(words in error for words in page.expected_errors)] == []


@pytest.fixture
def check_page(page):
    """Nothing serious by axe, and nothing that makes the page scroll sideways."""
    from axe_playwright_python.sync_playwright import Axe

    def check_page():
        found = Axe().run(page).response["violations"]
        serious = [(one["id"], one["nodes"][0]["html"]) for one in found if one["impact"] in ("serious", "critical")]
        assert serious == [], page.url
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url

    return check_page


@pytest.fixture
def press(page):
    return lambda name: page.get_by_role("button", name=name, exact=True).first.click()


@pytest.fixture
def unfold(page):
    return lambda words: page.locator("summary", has_text=words).first.click()


@pytest.fixture
def check_every_look(page, check_page):
    """Wide and light, then on a phone and dark."""

    def check_every_look():
        check_page()
        wide = page.viewport_size
        page.set_viewport_size({"width": 390, "height": 800})
        page.emulate_media(color_scheme="dark")
        check_page()
        page.set_viewport_size(wide)
        page.emulate_media(color_scheme="light")

    return check_every_look
