"""Rules about the source as a whole, which no single module can hold."""

import ast
import re
from pathlib import Path

import pytest

import labwarden

SOURCE = Path(labwarden.__file__).parent
SQL = re.compile(
    r"\bSELECT .*\bFROM\b|^\s*(SELECT \d|INSERT INTO|UPDATE \w+ SET|DELETE FROM|PRAGMA|SET \w+ =|CREATE TABLE)", re.S
)


def sql_in(text):
    """The lines that hold a statement, or hand one to a store or a connection."""
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Constant(str(words)) if SQL.search(words):
                yield node.lineno
            case ast.Call(ast.Attribute(owner, "query" | "execute" | "executemany" | "_select")):
                if re.search("store|connection|cursor", ast.unparse(owner), re.I):
                    yield node.lineno


@pytest.mark.parametrize(
    "line", ["sql = f'SELECT id FROM {table}'", "run('PRAGMA synchronous = OFF')", "self._store.query(sql)"]
)
def test_sql_is_recognised(line):
    assert list(sql_in(line)) == [1]


def test_all_sql_is_in_the_ledger():
    outside = (file for file in SOURCE.rglob("*.py") if not file.is_relative_to(SOURCE / "ledger"))
    assert [f"{file}:{line}" for file in outside for line in sql_in(file.read_text())] == []
