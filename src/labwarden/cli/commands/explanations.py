"""why, graph, diff, replay."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.common import RunArgument, open_lab
from labwarden.cli.output import DONE, FAILED, first_few, print_json, say, show, wants_json, write_file
from labwarden.cli.views import compact
from labwarden.ledger.index import ENDED
from labwarden.values.wording import amounts

if TYPE_CHECKING:
    from labwarden.debug.diff import Step
    from labwarden.provenance.graph.model import Edge, Graph, Node
    from labwarden.values.canonical import Row

app = typer.Typer()
_MOST_ROWS = 12
_RELATIONS = {
    "decided": "decision",
    "explains": "reason",
    "received": "received",
    "used": "used",
    "cited": "source",
    "produced": "from",
    "value": "same value as",
    "returned": "from",
    "woke": "after",
    "called": "called by",
}

AsDot = Annotated[bool, typer.Option("--dot", help="Print the graph for Graphviz.")]


def _node_text(node: Node) -> str:
    marks = [name.upper() if name == "rehearsed" else name for name in ("rehearsed", "edited") if name in node.details]
    marks += [node.details["label"]] if "label" in node.details else []
    scores = f" (scores {compact(node.details['scores'])})" if node.details.get("scores") else ""
    name = "" if node.kind in ("decision", "reason", "file", "source") else f"{node.id}  "
    return " ".join(f"{name}{node.text}{scores}{''.join(f' [{mark}]' for mark in marks)}".splitlines())


def _print_causes(graph: Graph, path: str) -> None:
    """Each step is opened once, where it is nearest. Mere order is followed only where no data flows."""
    into, opened_under = graph.causes(), {path: ""}
    for edge in graph.edges:
        opened_under.setdefault(edge.source, edge.target)

    def unfold(target: str, indent: str) -> None:
        by_source: dict[str, list[Edge]] = {}
        for edge in sorted(into[target], key=lambda edge: list(_RELATIONS).index(edge.relation)):
            by_source.setdefault(edge.source, []).append(edge)
        has_data = any(edge.relation in ("received", "used", "value") for edge in into[target])
        for source, edges in first_few(list(by_source.items()), _MOST_ROWS, indent):
            how = ", ".join(f"{_RELATIONS[e.relation]}{f' (inferred: {e.field})' if e.inferred else ''}" for e in edges)
            is_here = opened_under[source] == target
            if is_here or edges[0].relation != "called":
                say(f"{indent}{how}: {_node_text(graph.nodes[source]) if is_here else source}")
            if is_here and not (edges[0].relation == "woke" and has_data):
                unfold(source, indent + "  ")

    say(_node_text(graph.nodes[path]))
    unfold(path, "  ")


@app.command()
def why(
    run: RunArgument,
    path: Annotated[str, typer.Argument(metavar="PATH", help="A step, as `labwarden log` names it.")],
    depth: Annotated[int, typer.Option(min=1, max=200, help="How many steps to go back.")] = 4,
    as_dot: AsDot = False,
) -> None:
    """Show what led to a step, with reasons, sources and approvals."""
    causes = open_lab().why(run, path, depth=depth)
    if wants_json():
        print_json({"path": path, **causes.to_json()})
    elif as_dot:
        print(causes.to_dot(), end="")
    else:
        _print_causes(causes, path)


@app.command()
def graph(
    run: RunArgument,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write DOT here, or JSON to a .json.")] = None,
    as_dot: AsDot = False,
) -> None:
    """Export a run's causal graph as DOT (the default) or JSON."""
    found = open_lab().graph(run)
    if output is None:
        return show(found.to_json(), lambda: print(found.to_dot(), end=""))
    is_json = output.suffix.lower() == ".json" and not as_dot
    write_file(output, json.dumps(found.to_json(), indent=1) if is_json else found.to_dot(), overwrite=True)
    counts = {"nodes": len(found.nodes), "edges": len(found.edges)}
    said = f"Wrote {counts['nodes']} nodes and {counts['edges']} edges to {output}."
    return show({"output": str(output), **counts}, said)


def _change_text(change: Row) -> str:
    from labwarden.debug.diff import words_of

    if (words := words_of(change)) is None:
        return f"{compact(change['a'], 50)} -> {compact(change['b'], 50)}"
    marked = {"removed": "[-{}-]", "added": "{{+{}+}}"}  # as git's word diff has them
    return "".join(marked.get(kind, "{}").format(text) for kind, text in words).replace("\n", "\\n")


def changes_text(changes: Sequence[Row], most: int = 3) -> str:
    parts = [f"{c['field']}: " * bool(c["field"]) + _change_text(c) for c in changes[:most]]
    return "; ".join(parts) + (f"; and {len(changes) - most} more" if len(changes) > most else "")


def step_text(step: Step) -> str:
    if step.a is None or step.b is None:
        return "" if step.kind == "model" else compact((step.a or step.b or {})["args"])
    return changes_text(step.changes()) or "only the conversation before it" * (step.kind == "model")


@app.command()
def diff(a: Annotated[str, typer.Argument(metavar="A")], b: Annotated[str, typer.Argument(metavar="B")]) -> None:
    """Align two runs, and show where they first part and the change in result and cost."""
    found = open_lab().diff(a, b)
    if wants_json():
        return print_json(found.to_json())
    first, counts = found.first_divergence, Counter(step.change for step in found.steps)
    say(f"First divergence: {first.path} ({first.change}) {step_text(first)}" if first else "No step differs.")
    say(f"Steps:   {', '.join(f'{count} {change}' for change, count in counts.items()) or 'none'}")
    say(f"Status:  {found.a['status']} -> {found.b['status']}")
    for part in ("input", "result"):
        unchanged = "none yet" if part == "result" and found.b["status"] not in ENDED else "the same"
        say(f"{part.capitalize() + ':':<9}{changes_text(found.changes(part), 6) or unchanged}")
    before, after, spent = (amounts(c) or "nothing" for c in (found.a["cost"], found.b["cost"], found.b["spent"]))
    say(f"Cost:    {before} -> {after}" + (f", of which {found.b['run']} spent {spent}" if spent != after else ""))
    if changed := [step for step in found.steps if step.differs]:
        say()
        for step in first_few(changed, 2 * _MOST_ROWS):
            say(f"{step.path} ({step.change}) {step_text(step)}")
    return None


@app.command()
def replay(
    run: RunArgument,
    execute: Annotated[bool, typer.Option("--execute", help="Also execute the sandboxed calls again.")] = False,
) -> None:
    """Check that a run reproduces from its record, with no live call."""
    report = open_lab().replay(run, execute=execute)
    if wants_json():
        print_json(report.to_json())
    else:
        reproduces = f"Run {report.run} reproduces from its {report.replayed} recorded results, with no live call."
        say(f"Run {report.run} does not reproduce. {report.problem}" if report.problem else reproduces)
        for warning in report.warnings:
            say(f"Warning: {warning}")
        if report.recheck:
            again = f"Run {report.recheck} executed {report.executed} sandboxed calls again"
            say(f"{again}, and {len(report.differences)} differ{':' if report.differences else '.'}")
        for difference in report.differences:
            say(f"  {difference['path']}  {changes_text(difference['changes'])}")
    raise typer.Exit(DONE if report.ok else FAILED)
