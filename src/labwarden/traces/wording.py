"""Rules that read a step's text: which of six types a message is, and whether it reports an error."""

from __future__ import annotations

import re

from labwarden.values.canonical import Json, Row

MESSAGE_TYPES = {
    "plan": "decides what to do next",
    "instruction": "asks another agent to do something",
    "exploration": "searches for or reads information",
    "implementation": "writes or changes code, files or other things",
    "verification": "tests or checks earlier work",
    "report": "states a result, an observation or an answer",
}

_CUES = {
    "plan": r"plan(?:ning)?|strategy|approach|next steps?|step-by-step",
    "instruction": r"please|subgoal|could you|can you|your task",
    "exploration": r"search(?:ing|ed)?|look(?:ing)? (?:up|for|at)|locate|find|explor\w+|brows\w+|inspect"
    r"|investigat\w+|navigat\w+|clicked|scrolled|typed|open(?:ed)?",
    "implementation": r"edit|modify|implement|patch|write|create|fix|refactor",
    "verification": r"verify(?:ing)?|validate|test(?:s|ing)?|double-check|reproduce",
    "report": r"answer|in summary|conclusion|found|results?|successfully",
}
_CUE = re.compile(r"\b(?:" + "|".join(f"(?P<{name}>{cue})" for name, cue in _CUES.items()) + r")\b")
_OPENING = 400  # a message says what it is for at its start

_EXCEPTION = re.compile(r"^(?:\w+\.)*(\w{1,60}(?:Error|Exception))\b", re.MULTILINE)
_EXIT_CODE = re.compile(r"\bexit(?: ?code| status)[:= ]+(-?[1-9]\d*)", re.IGNORECASE)
_ERROR_OPENING = re.compile(r"\s*(?:error|fatal|exception|(?:\w+\.)*\w+(?:Error|Exception))\s*[:!\-\d]", re.I)
_PARTICULARS = re.compile(r"'[^']*'|\"[^\"]*\"|(?<!\S)[^\s\d]*\d\S*")


def message_type(text: str) -> str:
    """The type with the most cues in the message's opening; the first to appear wins a tie."""
    cues = [match.lastgroup or "" for match in _CUE.finditer(text[:_OPENING].lower())]
    if cues:
        return max(dict.fromkeys(cues), key=cues.count)
    return "implementation" if "```" in text else "report"


def error_kind(error: Json) -> str | None:
    """A short name for an error, without the ids and numbers that differ each time it happens."""
    if not error:
        return None
    if isinstance(error, dict):
        error = next((error[key] for key in ("kind", "type", "code", "message") if error.get(key)), True)
    if error is True or not (text := str(error).strip()):
        return "error"
    if exceptions := _EXCEPTION.findall(text[-2000:]):
        return str(exceptions[-1])
    return without_particulars(text)


def without_particulars(text: str) -> str:
    first_line = text.partition("\n")[0][:200]
    return (_PARTICULARS.sub("…", first_line) if " " in first_line else first_line)[:80]


def error_in_text(text: str) -> str | None:
    """The kind of error in a tool's output. Prose that only mentions errors is not one."""
    if "Traceback (most recent call last)" in text:
        return error_kind(text) if _EXCEPTION.search(text[-2000:]) else "Traceback"
    opening = text[:80].lower()
    if "exit" in opening and (code := _EXIT_CODE.search(opening)):
        return error_kind(text) if _EXCEPTION.search(text[-2000:]) else f"exit code {code[1]}"
    if ("error" in opening or "exception" in opening or "fatal" in opening) and _ERROR_OPENING.match(opening):
        return error_kind(text)
    return None


def error_in_result(result: Json) -> str | None:
    if isinstance(result, dict):
        return error_kind(result["error"]) if "error" in result and not _is_measurement(result) else None
    return error_in_text(result) if isinstance(result, str) else None


def _is_measurement(result: Row) -> bool:
    """To a scientist, {"error": 0.02} is an uncertainty."""
    return type(result["error"]) in (int, float)
