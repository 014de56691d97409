# ruff: noqa: F811
"""Conversations that the first release left waiting. The store's key and token protect nothing."""

import importlib
import shutil
import sys
from pathlib import Path

from providers import Say, provider  # noqa: F401

import labwarden as lw

ENDINGS = {
    "plain": (Say("Three."), ["One.", "Tw", "poured", "Three."]),
    "with_tools": (Say("Cast."), "Cast."),
    "typed": (Say(answer={"response": [2]}), [{"Cu": 1}, [2]]),
    "on_pydantic_ai": (Say(answer={"response": 7}), 7),
    "on_langchain": (Say("Cast."), "Cast."),
}


def test_each_goes_on_with_its_approval_and_pays_only_for_its_next_request(tmp_path, provider, monkeypatch):
    folder = shutil.copytree(Path(__file__).with_name("conversations"), tmp_path / "old")
    (folder / "signing.key").chmod(0o600)
    monkeypatch.setenv("MOCK_PROVIDER", provider.url)
    monkeypatch.delitem(sys.modules, "first_conversations", raising=False)
    poured = importlib.import_module("first_conversations").poured
    with lw.Lab(store=folder, token=(folder / "token").read_text().strip()) as lab:
        for name, (last, result) in ENDINGS.items():
            provider.script = [last]
            (waiting,) = lab.runs(campaign=name)
            run = lab.resume(waiting)
            assert (run.status, run.result) == ("completed", result), run.error
            assert lab.fork(run).result == result
        assert (len(provider.requests), provider.rejected, poured) == (5, [], [5] * 5)
        assert lab.verify().ok
