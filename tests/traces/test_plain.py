import gzip
import json
import math

import pytest

from labwarden.errors import BadInput
from labwarden.traces import Step, files, read_traces

CSV = (
    "run,outcome,task,agent,action,content,args.cutoff,result.energy\n"
    "a,pass,Ni,planner,plan,Try 450 eV,,\n"
    "a,pass,Ni,simulator,simulate,Å,450,-1.25\n"
    "b,fail,Ni,simulator,simulate,Error: SCF failed after 80 steps,350.5,\n"
)
EXPECTED = [
    (
        "a",
        "pass",
        "Ni",
        [
            Step(0, "planner", "plan", "message", "Try 450 eV"),
            Step(1, "simulator", "simulate", "call", "Å", {"cutoff": 450}, {"energy": -1.25}),
        ],
    ),
    (
        "b",
        "fail",
        "Ni",
        [
            Step(
                0,
                "simulator",
                "simulate",
                "call",
                "Error: SCF failed after 80 steps",
                {"cutoff": 350.5},
                error="Error: SCF failed after … steps",
            ),
        ],
    ),
]
ROWS = [
    {
        "run": name,
        "outcome": outcome,
        "task": task,
        "agent": step.agent,
        "action": step.action,
        "content": step.content,
        "args": step.args,
        "result": step.result,
    }
    for name, outcome, task, steps in EXPECTED
    for step in steps
]
JSONL = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in ROWS)
SEMICOLONS = CSV.replace(",", ";").replace("1.25", "1,25").replace("350.5", "350,5")
HEADER = "run,outcome,agent,action,args.x\n"


def read(tmp_path, content, name="runs.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(t.name, t.outcome, t.task, list(t.steps)) for t in read_traces([path]).traces]


SAVED = {
    "clean": CSV,
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "tabs": CSV.replace(",", "\t"),
    "semicolons and decimal commas": SEMICOLONS,
    "sep line": f"sep=;\n{SEMICOLONS}",
    "title rows": f"Night of 3 May, furnace 2\n\n{CSV}",
    "blank rows": CSV.replace("\nb,", "\n\n,,,,,,,\nb,") + "\n\n",
    "header in capitals": CSV.replace("run,outcome", " Run , OUTCOME"),
    "header repeated": CSV.replace("\nb,", f"\n{CSV.splitlines()[0]}\nb,"),
    "PASS and FAIL": CSV.replace("pass,", "PASS,").replace("fail,", "FAIL,"),
    "true and 0": CSV.replace("pass,", "true,").replace("fail,", "0,"),
    "outcome on the last row": CSV.replace("a,pass", "a,", 1),
    "gzip": gzip.compress(CSV.encode()),
    "json lines": JSONL,
    "json lines, utf-16 with blank lines": JSONL.replace("\n", "\r\n\r\n").encode("utf-16"),
    "json lines, booleans": JSONL.replace('"pass"', "true").replace('"fail"', "false"),
    "json lines, interleaved": "".join(JSONL.splitlines(keepends=True)[at] for at in (0, 2, 1)),
    "json lines, flat keys": JSONL.replace('"args": {"cutoff": 450}', '"args.cutoff": 450'),
    "json array": json.dumps(ROWS, indent=2),
}


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them_read_the_same(tmp_path, way):
    assert read(tmp_path, SAVED[way]) == EXPECTED


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1e3", 1000.0),
        ("1.234", 1.234),
        ('"1,234.5"', 1234.5),
        ("007", "007"),
        ("TRUE", True),
        ("(1.5)", -1.5),
        ("(111)", "(111)"),
        ("−2.5", -2.5),
        ('"2,5 eV"', "2.5 eV"),
        ('"[1, 2]"', [1, 2]),
        ("=1+1", "=1+1"),
    ],
)
def test_cells_keep_their_meaning(tmp_path, cell, value):
    assert read(tmp_path, f"{HEADER}a,pass,x,y,{cell}\n")[0][3][0].args == {"x": value}


def test_a_unit_in_the_header_goes_with_each_value(tmp_path):
    assert read(tmp_path, "run,agent,action,args.x [eV]\na,x,y,3\n")[0][3][0].args == {"x": "3 eV"}


def test_an_accent_composed_two_ways_is_one_name(tmp_path):
    ((name, _, _, steps),) = read(tmp_path, "run,agent,action\n\u00e9,\u00c5,y\ne\u0301,A\u030a,y\n")
    assert (name, {step.agent for step in steps}) == ("é", {"Å"})


def test_nan_written_by_python_is_read(tmp_path):
    line = json.dumps({"run": 1, "agent": "x", "action": "y", "result": {"e": math.nan}})
    assert math.isnan(read(tmp_path, f"{line}\n{line}\n")[0][3][1].result["e"])


def test_an_uncertainty_named_error_is_not_an_error(tmp_path):
    rows = "run,agent,action,result.error\na,x,y,0.02\na,x,y,Timeout\n"
    assert [step.error for step in read(tmp_path, rows)[0][3]] == [None, "Timeout"]


BAD = {
    "unknown outcome": (CSV.replace("b,fail", "b,maybe"), "line 4: the outcome 'maybe'"),
    "two outcomes": (
        CSV.replace("a,pass", "a,fail", 1),
        "line 3: run 'a' has outcome 'pass' here and 'fail'",
    ),
    "no agent": (CSV.replace("planner", ""), "line 2: the step has no agent"),
    "no column": (CSV.replace("action", "verb"), "line 1: the header has no 'action'"),
    "column twice": (CSV.replace("content", "task"), "line 1: the column 'task' appears twice"),
    "cut-off row": (CSV[:-25], "line 4: 6 cells, but the header has 8"),
    "cut-off quote": (f'{HEADER}a,pass,x,y,"two\nlines', "line 2: a quoted cell is cut off"),
    "extra cell": (f"{HEADER}a,pass,x,y,1,5\n", "line 2: 6 cells"),
    "ambiguous number": (f'{HEADER}a,pass,x,y,"1,234"\n', "line 2: 1,234 could be 1234 or 1.234"),
    "cut-off json lines": (JSONL[:-30], "line 3: the JSON is cut off"),
    "broken json line": (JSONL.replace('"simulator"', "simulator", 1), "line 2: not valid JSON"),
    "json line without action": (
        JSONL.replace('"action": "simulate", ', "", 1),
        "line 2: the step has no action",
    ),
    "cut-off gzip": (gzip.compress(CSV.encode())[:-12], "gzip file is cut off"),
    "empty": ("", "holds no runs"),
    "header only": (HEADER, "holds no runs"),
    "prose": ("Dear colleague,\n", "not a trace format"),
    "too deep": ('{"run": "a", "args": ' + "[" * 5000 + "]" * 5000 + "}", "nest too deeply"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_file_is_named_with_its_line(tmp_path, fault):
    content, message = BAD[fault]
    with pytest.raises(BadInput, match=r"runs\.csv") as raised:
        read(tmp_path, content)
    assert message in str(raised.value)


def test_a_gzip_bomb_is_refused(tmp_path):
    with pytest.raises(BadInput, match="expands past the limit"):
        read(tmp_path, gzip.compress(b"\n" * 2**23) * 40)


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as sparse:
        sparse.truncate(files.LARGEST_FILE + 1)
    with pytest.raises(BadInput, match="over the limit of 1024 MB"):
        read_traces([tmp_path / "big.csv"])


def test_ignored_columns_and_files_are_mentioned(tmp_path):
    (tmp_path / "runs.csv").write_text("run,agent,action,cutoff\na,x,y,3\n")
    (tmp_path / "notes.docx").write_text("")
    notes = " ".join(read_traces([tmp_path]).notes)
    assert "ignored cutoff" in notes
    assert "skipped notes.docx" in notes


def test_runs_of_one_name_in_two_files_stay_apart(tmp_path):
    for night in ("monday", "tuesday"):
        (tmp_path / f"{night}.csv").write_text(f"{HEADER}1,pass,x,y,1\n")
    assert [trace.name for trace in read_traces([tmp_path]).traces] == ["monday.csv:1", "tuesday.csv:1"]
