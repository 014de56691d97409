# ruff: noqa: F811
from pathlib import Path

from openai_server import calls, server  # noqa: F401

import labwarden as lw

CONTRACT = """\
version: 1
budget: {usd: 20, tokens: 2000000}
agents:
  optimize: {tools: [simulate]}
"""


def test_the_models_page_asks_chats_and_forks(page, server, store):
    models = page("models")
    code = models.take("python") + models.take("python")
    Path("reactor.py").write_text(code.replace("http://localhost:8080/v1", server.url))
    Path("contract.yaml").write_text(CONTRACT)

    server.script = [calls(("simulate", {"temperature": "450 K"})), '{"temperature": "450 K"}', "It peaks there."]
    with lw.Lab("contract.yaml", store=store) as lab:
        assert lab.run("reactor.py:optimize").result == {"best": 450, "why": "It peaks there.", "messages": 6}

    def hot(kelvin):
        return f'{{"temperature": "{kelvin} K"}}'

    server.script = ["Heat.", hot(700), "Warm.", hot(600), "Sun.", hot(320), hot(500)]
    assert [
        ended["result"]
        for ended in models.commands(
            'run reactor.py:plan --input \'{"goal": "anneal copper"}\' --contract contract.yaml',
            "fork RUN --model openai:qwen3-large",
            'fork RUN --prompt "Prefer cheap experiments."',
            "fork RUN --at 'plan/model#0' --result '\"Heat it slowly.\"'",
            "fork RUN --at 'plan/model#1' --result '{\"temperature\": \"450 K\"}'",
        )
    ] == [700, 600, 320, 500, 450]
    assert server.requests[5]["model"] == "qwen3-large"
