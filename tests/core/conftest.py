import pytest

import labwarden as lw


@pytest.fixture
def run_with(make_lab):
    """Runs an agent that may call these tools with no approval."""

    def run_with(body, *tools, start=False):
        names = [tool.name for tool in tools]
        rules = {name: {"approvals": 0} for name in names}
        run_with.lab = lab = make_lab(f"agents: {{operator: {{tools: {names}}}}}\ntools: {rules}")
        return (lab.start if start else lab.run)(lw.agent(role="operator", name="main")(body))

    return run_with
