"""Follows a page of the manual as its reader would.

    def test_the_tutorial(page):
        tutorial = page("tutorial")                      # docs/tutorial.md
        tutorial.save("python", "kinetics.py")           # its next Python block, as a file
        started, inbox = tutorial.type()                 # the `$ labwarden ...` lines of its next console block
        printed = tutorial.run()                         # its next Python block, as a script

Blocks are taken in order, for each language. The test fails if it leaves one untaken, and test_every_page.py fails
if a page with blocks has no test. `take` gives a block's text, for one that needs a server or a check of its own.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks_of(path, since=None, until=None):
    """Each fenced block that names a language, as (language, text), between two headings or in the whole page."""
    text = path.read_text()
    part = text[since and text.index(f"\n## {since}\n") : until and text.index(f"\n## {until}\n")]
    fenced = re.findall(r"^( *)```(\w*)\n(.*?)^\1```", part, re.M | re.S)
    return [(language, textwrap.dedent(text)) for _, language, text in fenced if language]


def commands_in(text):
    """The words of each `labwarden` command in a console or sh block, without that first word."""
    lines = (line.removeprefix("$ ") for line in text.replace("\\\n", " ").splitlines() if "labwarden " in line)
    prompted = text.startswith("$ ")
    typed = (line for line in lines if line.startswith("labwarden ") and (not prompted or f"$ {line[:20]}" in text))
    return [shlex.split(line.partition(" # ")[0])[1:] for line in typed]


class Page:
    def __init__(self, name, cli, store, since=None, until=None):
        self.path = ROOT / ("README.md" if name == "README" else f"docs/{name}.md")
        self.untaken = blocks_of(self.path, since, until)
        #: What to type for a word in capitals. `type` learns RUN, ID and FORK from what commands print.
        self.words = {}
        self._cli, self._store = cli, store

    def take(self, language):
        block = next((block for block in self.untaken if block[0] == language), None)
        assert block, f"{self.path.name} has no further {language} block"
        self.untaken.remove(block)
        return block[1]

    def save(self, language, name, before="", after=""):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(before) + self.take(language) + textwrap.dedent(after))
        return Path(name).resolve()

    def run(self, blocks=1, before="", after="", env=None):
        """Runs the next Python blocks as one script, in a process of its own, and gives what it printed."""
        code = [textwrap.dedent(before), *(self.take("python") for _ in range(blocks)), textwrap.dedent(after)]
        script = Path(f"example_{len(self.untaken)}.py")
        script.write_text("\n".join(code))
        environment = {**os.environ, "LABWARDEN_STORE": self._store, **(env or {})}
        ended = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=300)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    def type(self, language="console", codes=(0, 3), env=None):
        """Runs the next block's `labwarden` commands with --json, and gives what each printed."""
        return [self.command(*words, codes=codes, env=env) for words in commands_in(self.take(language))]

    def commands(self, *lines, codes=(0, 3)):
        """Runs commands that the page names in its text, and gives what each printed."""
        return [self.command(*shlex.split(line), codes=codes) for line in lines]

    def command(self, *words, codes=(0, 3), env=None):
        words = [self.words.get(word, word) for word in words]
        end = words.index("--") if "--" in words else len(words)
        ended = self._cli(*words[:end], "--json", *words[end:], env=env)
        assert ended.code in codes, f"labwarden {shlex.join(words)}: {ended.err or ended.out}"
        printed = ended.json
        if words[0] in ("run", "resume", "fork") and "--preview" not in words and "run" in printed:
            self.words["FORK" if words[0] == "fork" else "RUN"] = printed["run"]
            if printed.get("waiting"):
                self.words["ID"] = printed["waiting"][0]
        return printed
