"""The package as users get it: in a new environment, outside the checkout, with no extras."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.sqlite_only


def succeed(*words, cwd=None, code=0):
    ended = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    assert ended.returncode == code, ended.stdout + ended.stderr
    return ended.stdout


def as_wheel(source):
    succeed(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", source)
    return next(Path("dist").glob("*.whl"))


def as_git_url(source):
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "."],
    ):
        succeed("git", *words, cwd=source)
    return f"git+{source.as_uri()}"


def test_a_wheel_and_a_git_url_each_install_and_run_the_starter_lab(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # only what is imported is compiled, and only once
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source, tools = tmp_path / "source", tmp_path / "venv" / "bin"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    succeed(sys.executable, "-m", "venv", "--without-pip", tools.parent)
    pip = [sys.executable, "-m", "pip", "--python", tools / "python", "--disable-pip-version-check"]
    for package in (as_wheel, as_git_url):
        succeed(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package(source))
        (installed,) = tools.parent.glob("lib/*/site-packages/labwarden")
        shipped = {path.relative_to(source / "src/labwarden") for path in source.glob("src/labwarden/**/*.*")}
        assert [path for path in shipped if not (installed / path).exists()] == []

        (folder := tmp_path / package.__name__).mkdir()

        def labwarden(*words, code=0, folder=folder):
            return json.loads(succeed(tools / "labwarden", *words, "--json", cwd=folder, code=code))

        labwarden("init")
        run = labwarden("run", "lab.py:screen", "--contract", "contract.yaml", code=3)
        labwarden("approve", *run["waiting"])
        assert labwarden("resume", run["run"])["status"] == "completed"
        assert labwarden("verify")["ok"]
        succeed(*pip, "uninstall", "--yes", "labwarden")
