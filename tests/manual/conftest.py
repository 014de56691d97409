import pytest
from manual.page import Page


@pytest.fixture
def page(cli, store):
    opened = []

    def page(name, since=None, until=None):
        opened.append(Page(name, cli, store, since, until))
        return opened[-1]

    yield page
    assert {one.path.name: one.untaken for one in opened if one.untaken} == {}, "These blocks were never run"
