"""Rules about the source as a whole, which no single module can hold."""

import ast
import re
from pathlib import Path

import grimp
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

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


def circles(imports):
    """`imports` has, for each module, those that it imports."""
    modules = sorted(imports)
    matrix = csr_array([[other in imports[one] for other in modules] for one in modules])
    count, labels = connected_components(matrix, connection="strong")
    return [[module for module, its in zip(modules, labels, strict=True) if its == label] for label in range(count)]


def test_a_circle_is_recognised():
    assert sorted(circles({"a": {"b"}, "b": {"c"}, "c": {"a", "d"}, "d": set()})) == [["a", "b", "c"], ["d"]]


def test_no_import_circle_has_more_than_four_files():
    """Imports for types and inside functions count."""
    graph = grimp.build_graph("labwarden", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert [circle for circle in circles(imports) if len(circle) > 4] == []


def test_sessions_are_composed_and_never_subclassed():
    nodes = ((file, node) for file in SOURCE.rglob("*.py") for node in ast.walk(ast.parse(file.read_text())))
    bases = ((file, node, base) for file, node in nodes if isinstance(node, ast.ClassDef) for base in node.bases)
    assert [f"{file}:{node.name}" for file, node, base in bases if re.search(r"\bSession\b", ast.unparse(base))] == []
