"""Assembles spans into runs, with a step for each agent call, model reply and tool call."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from labwarden.traces.files import TraceFile, as_arguments, as_text, json_or_text
from labwarden.traces.formats import conventions
from labwarden.traces.formats.otlp import Span
from labwarden.traces.model import Step, Trace
from labwarden.traces.outcomes import parse_outcome
from labwarden.traces.wording import error_in_result, message_type
from labwarden.values.canonical import Json


def read_spans(spans: Iterable[Span], file: TraceFile) -> list[Trace]:
    by_id = {(span.trace, span.id): span for span in spans}  # exporters that retry write a span twice
    ordered = sorted(by_id.values(), key=lambda span: span.start)
    run_of = _join_linked_traces(ordered)
    roots: dict[str, list[Span]] = defaultdict(list)
    for span in ordered:
        parent = by_id.get((span.trace, span.parent))
        (parent.children if parent else roots[run_of[span.trace]]).append(span)
    if orphans := sum(bool(span.parent.strip("0")) for group in roots.values() for span in group):
        file.note(f"{orphans} spans name a parent that is not in the file; they are read as top-level spans.")
    follows_conventions = any(map(conventions.role_of, ordered))
    runs = {name: _Run(group, follows_conventions) for name, group in roots.items()}
    if sum(run.visited for run in runs.values()) != len(ordered):
        raise file.bad("some spans are their own ancestors. Export the trace again.")
    if plumbing := sum(run.plumbing for run in runs.values()):
        file.note(f"{plumbing} of {len(ordered)} spans are framework plumbing or duplicates, not steps.")
    traces = [run.trace(name, file) for name, run in runs.items() if run.timed_steps]
    if len(traces) == 1:
        traces[0].name = ""
    return traces


def _join_linked_traces(spans: list[Span]) -> dict[str, str]:
    """A message bus starts a trace per message and links them. Together they are one run."""
    leader = {span.trace: span.trace for span in spans}

    def find(trace: str) -> str:
        while leader[trace] != trace:
            leader[trace] = trace = leader[leader[trace]]
        return trace

    for span in spans:
        if span.first("messaging.operation", "messaging.operation.type"):
            for linked in span.linked_traces:
                if linked in leader:
                    leader[find(span.trace)] = find(linked)
    return {trace: find(trace) for trace in leader}


class _Run:
    def __init__(self, roots: list[Span], follows_conventions: bool) -> None:
        self.roots, self.follows_conventions = roots, follows_conventions
        self.timed_steps: list[tuple[int, Step]] = []
        self.visited = self.plumbing = 0
        self.calls_made: Counter[str] = Counter()
        self.requests: list[tuple[Span, str, str, conventions.Part]] = []
        self.executed: list[tuple[Json, Step]] = []
        self.responses: dict[Json, Json] = {}
        self.tokens = _total([self._visit(root, None, "", None) for root in roots])
        self._add_unexecuted_requests()

    def trace(self, name: str, file: TraceFile) -> Trace:
        steps = [step for _, step in sorted(self.timed_steps, key=lambda timed: timed[0])]
        for index, step in enumerate(steps):
            step.index = index

        def stated(*names: str) -> Json:
            return next((value for root in self.roots if (value := root.first(*names)) is not None), None)

        outcome = parse_outcome(stated("labwarden.outcome", "outcome"), file, None)
        if outcome is None and any(root.error for root in self.roots):
            outcome = "fail"
        task = as_text(stated("labwarden.task", "task", "llmmas.session.id")) or None
        return Trace(name, steps, outcome, task, tokens=self.tokens)

    def _visit(self, span: Span, scope: Step | None, path: str, above: Step | None) -> int | None:
        """Adds the span's steps, and returns its tokens. `above` is the nearest step that encloses it."""
        self.visited += 1
        before = len(self.timed_steps)
        role = conventions.role_of(span)
        agent = scope.agent if scope else conventions.named_agent(span) or "agent"
        step = None
        if role == "agent":
            step = self._agent_step(span, path, above)
            scope, path = step, step.path or ""
        elif role == "tool":
            step = self._tool_step(span, agent, path, above)
        elif role == "model":
            self._model_step(span, agent, path)
        elif role == "send":
            text = as_text(span.first("llmmas.message.preview"))
            sender = as_text(span.first("llmmas.source_agent.id"))
            self._add(span, path, Step(0, sender, "instruction", "message", text, error=span.error))
        elif not self.follows_conventions or (span.error and not _error_below(span)):
            self._add(span, path, Step(0, agent, span.name, args=span.attributes, error=span.error))
        self.plumbing += len(self.timed_steps) == before and role != "model"
        below = _total([self._visit(child, scope, path, step or above) for child in span.children])
        # A parent's usage repeats that of the calls inside it.
        return conventions.own_tokens(span) if below is None else below

    def _add(self, span: Span, scope: str, step: Step) -> Step:
        path = f"{scope}/" * bool(scope) + (step.agent if step.kind == "agent" else step.action).replace("/", "_")
        step.path = f"{path}#{self.calls_made[path]}"
        self.calls_made[path] += 1
        self.timed_steps.append((span.start, step))
        return step

    def _agent_step(self, span: Span, path: str, above: Step | None) -> Step:
        name = conventions.agent_name(span)
        if above and above.kind == "agent" and above.agent == name:  # two libraries traced the same call
            above.error = above.error or span.error
            return above
        text, calls = conventions.output_of(span)
        step = self._add(span, path, Step(0, name, "invoke", "agent", result=text or None, error=span.error))
        if not _model_below(span):
            step.content = text
            self._remember(span, name, step.path or "", calls)
        return step

    def _tool_step(self, span: Span, agent: str, path: str, above: Step | None) -> Step:
        name, result = conventions.tool_name(span), conventions.tool_result(span)
        error = span.error or error_in_result(result)
        if above and above.kind == "call" and above.action == name:
            above.error = above.error or error
            return above
        step = Step(0, agent, name, "call", "", conventions.tool_arguments(span), result, error)
        self.executed.append((span.first("gen_ai.tool.call.id", "tool_call.id", "tool.id"), step))
        return self._add(span, path, step)

    def _model_step(self, span: Span, agent: str, path: str) -> None:
        if _model_below(span):
            return
        text, calls = conventions.output_of(span)
        action = "plan" if calls and not text else message_type(text)
        self._add(span, path, Step(0, agent, action, "message", text, error=span.error))
        self._remember(span, agent, path, calls)

    def _remember(self, span: Span, agent: str, path: str, calls: list[conventions.Part]) -> None:
        self.requests += [(span, agent, path, call) for call in calls]
        for attribute in ("gen_ai.input.messages", "gen_ai.output.messages"):
            for part in conventions.parts(span, attribute):
                if part.get("type") == "tool_call_response":
                    self.responses[part.get("id")] = json_or_text(part.get("response", part.get("result")))

    def _add_unexecuted_requests(self) -> None:
        """A call inside a message is a tool call, unless a span of its own already stands for it."""
        spans_of: dict[tuple[str, str], list[tuple[Json, Step]]] = defaultdict(list)
        for identifier, step in self.executed:
            spans_of[step.agent, step.action].append((identifier, step))
        agents = {step.agent for _, step in self.timed_steps if step.kind == "agent"}
        for span, agent, path, call in self.requests:
            name, args = as_text(call["name"]), as_arguments(call.get("arguments"))
            same_tool = spans_of[agent, name]
            wanted = call.get("id")
            match = next((pair for pair in same_tool if not wanted or pair[0] in (None, wanted)), None)
            if match:
                same_tool.remove(match)
                match[1].args = args if args is not None else match[1].args
            elif name not in agents:
                result = self.responses.get(wanted) if wanted else None
                self._add(span, path, Step(0, agent, name, "call", "", args, result, error_in_result(result)))


def _total(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _error_below(span: Span) -> bool:
    return any(child.error or _error_below(child) for child in span.children)


def _model_below(span: Span) -> bool:
    roles = ((child, conventions.role_of(child)) for child in span.children)
    return any(role == "model" or (role is None and _model_below(child)) for child, role in roles)
