"""Loopback mocks of model providers, for their real SDKs. Each answers 400 to what its provider's guide rules out.

The model is a script of `Say`. Every reply carries reasoning state that starts with `STATE`, in its provider's form.
"""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

STATE, KEY = "private-state", "made-up"
#: As Gemini's bytes travel.
STATE_BASE64 = base64.b64encode(STATE.encode()[:12]).decode()


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    #: A typed answer, given in whichever way the request asks for it.
    answer: dict | None = None
    #: "length", "refusal" or "error".
    end: str | None = None
    usage: dict = field(default_factory=dict)
    more: dict = field(default_factory=dict)
    #: Fail with this status, and Retry-After: 7. With `text`, the error quotes the request.
    status: int = 200


class Invalid(Exception):
    pass


def need(holds, message):
    if not holds:
        raise Invalid(message)


class Dialect:
    def __init__(self, server, asked, model):
        self.server, self.asked, self.model, self.number = server, asked, model, len(server.requests)
        self.state = f"{STATE}-{self.number}"

    def issue(self, call_id):
        self.server.issued[call_id] = self.state
        return call_id

    def state_of(self, call_id):
        return self.server.issued.get(call_id)

    def content(self, say, offered):
        for name in offered:
            need(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"{name} does not match the pattern for a tool's name")
        calls = [(offered[name] if isinstance(name, int) else name, args) for name, args in say.calls]
        if say.answer is None:
            return say.text, calls
        return ("", [("final_result", say.answer)]) if "final_result" in offered else (json.dumps(say.answer), [])


class Chat(Dialect):
    """OpenAI's chat protocol. The first part of the path says whose server it is."""

    def check(self, whose):
        asked, waiting = self.asked, []
        for message in asked["messages"]:
            if message["role"] == "tool":
                need(message["tool_call_id"] in waiting, "a tool message answers no tool call")
                waiting.remove(message["tool_call_id"])
                continue
            need(not waiting, "each tool call must be followed by a tool message")
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
            if not waiting:
                continue
            state, first = self.state_of(waiting[0]), message["tool_calls"][0]
            if whose in ("deepseek", "kimi"):
                need(message.get("reasoning_content") == (state or ""), "reasoning_content must be passed back")
            elif whose == "gemini":
                signature = first.get("extra_content", {}).get("google", {}).get("thought_signature")
                need(state and signature == state, "function call is missing a thought_signature")
            elif whose == "openrouter":
                details = [(one.get("id"), one.get("data")) for one in message.get("reasoning_details", ())]
                need(details == [(first["id"], state)], "reasoning_details must be preserved")
        if whose in ("deepseek", "kimi"):
            need(asked.get("tool_choice") in (None, "auto", "none"), "thinking mode does not support this tool_choice")

    def reply(self, whose, say):
        self.check(whose)
        text, calls = self.content(say, [tool["function"]["name"] for tool in self.asked.get("tools", ())])
        if whose in ("vllm", "ollama") and self.asked.get("response_format") and calls:
            text, calls = '{"made": "up"}', []  # it decodes to the format from the first token
        message = {"role": "assistant", "content": text or None}
        for place, (name, args) in enumerate(calls):
            function = {"name": name, "arguments": "" if say.end else json.dumps(args)}
            call = {"id": self.issue(f"call_{self.number}_{place}"), "type": "function", "function": function}
            if whose == "gemini" and not place:
                call["extra_content"] = {"google": {"thought_signature": self.state}}
            message.setdefault("tool_calls", []).append(call)
        if whose in ("deepseek", "kimi", "vllm", "ollama"):
            message["reasoning_content" if whose in ("deepseek", "kimi") else "reasoning"] = self.state
        elif whose == "openrouter":
            detail = {"type": "reasoning.encrypted", "data": self.state, "format": "google-gemini-v1", "index": 0}
            message["reasoning_details"] = [{**detail, "id": f"call_{self.number}_0"}]
        finish = say.end or ("tool_calls" if calls else "stop")
        if say.end == "refusal":
            message, finish = {"role": "assistant", "content": None, "refusal": say.text}, "stop"
        return {
            "id": f"c{self.number}",
            "object": "chat.completion",
            "created": 1,
            "model": self.model,
            **({"provider": "Google"} if whose == "openrouter" else {}),
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120, **say.usage},
            **say.more,
        }


class Responses(Dialect):
    def reply(self, whose, say):
        items = self.asked["input"]
        thought = [item.get("encrypted_content") for item in items if item.get("type") == "reasoning"]
        calls, results = (
            [item for item in items if item.get("type") == kind] for kind in ("function_call", "function_call_output")
        )
        need({one["call_id"] for one in calls} == {one["call_id"] for one in results}, "no tool output for a call")
        for call in calls:
            need(not call.get("id") or self.state_of(call["call_id"]) in thought, "a call lacks its reasoning item")
        text, calls = self.content(say, [tool["name"] for tool in self.asked.get("tools", ())])
        output = [{"type": "reasoning", "id": f"rs_{self.number}", "summary": [], "encrypted_content": self.state}]
        if text:
            part = {"type": "output_text", "text": text, "annotations": []}
            part = {"type": "refusal", "refusal": text} if say.end == "refusal" else part
            about = {"type": "message", "id": f"msg_{self.number}", "role": "assistant", "status": "completed"}
            output.append({**about, "content": [part]})
        for place, (name, args) in enumerate(calls):
            ids = {"id": f"fc_{self.number}_{place}", "call_id": self.issue(f"call_{self.number}_{place}")}
            output.append({"type": "function_call", **ids, "name": name, "arguments": json.dumps(args)})
        cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        return {
            "id": f"resp_{self.number}",
            "object": "response",
            "created_at": 1,
            "model": self.model,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            **(cut if say.end == "length" else {"status": "completed"}),
            "usage": {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120, **details, **say.usage},
            **say.more,
        }


class Claude(Dialect):
    def signature(self, messages):
        """A thinking block is bound to all that came before it."""
        before = json.dumps([self.asked.get("system"), self.asked.get("tools"), messages], sort_keys=True)
        return f"{STATE}-{hashlib.sha256(before.encode()).hexdigest()}"

    def check(self):
        asked, messages, waiting = self.asked, [], set()
        for message in asked["messages"]:  # turns of one role are joined
            blocks = message["content"]
            blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
            if messages and messages[-1][0] == message["role"]:
                messages[-1][1].extend(blocks)
            else:
                messages.append([message["role"], list(blocks)])
        need(asked.get("tool_choice", {}).get("type", "auto") == "auto", "thinking rules out a forced tool_choice")
        for place, (_, blocks) in enumerate(messages):
            need(waiting == {one["tool_use_id"] for one in blocks if "tool_use_id" in one}, "tool_use lacks a result")
            waiting = {one["id"] for one in blocks if one["type"] == "tool_use"}
            need(not any(map(self.state_of, waiting)) or blocks[0]["type"] == "thinking", "thinking must come first")
            if blocks[0]["type"] == "thinking" and "block_binding" not in asked.get("thinking", {}):
                is_bound = blocks[0]["signature"] == self.signature(messages[:place])
                need(is_bound, "Invalid `signature`. The block is bound to a different conversation.")
        return messages

    def reply(self, whose, say):
        content = [{"type": "thinking", "thinking": self.state, "signature": self.signature(self.check())}]
        if say.answer and (schema := self.asked.get("output_config", {}).get("format", {}).get("schema")):
            closed = [name for name, shape in schema["properties"].items() if shape.get("properties") == {}]
            say = Say(answer=say.answer | {name: {} for name in closed})
        text, calls = self.content(say, [tool["name"] for tool in self.asked.get("tools", ())])
        content += [{"type": "text", "text": text}] * bool(text)
        for place, (name, args) in enumerate(calls):
            call_id = self.issue(f"toolu_{self.number}_{place}")
            content.append({"type": "tool_use", "id": call_id, "name": name, "input": {} if say.end else args})
        stop = {"length": "max_tokens", "refusal": "refusal", None: "tool_use" if calls else "end_turn"}[say.end]
        return {
            "id": f"msg_{self.number}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": stop,
            "stop_sequence": None,
            "usage": {"input_tokens": 100, "output_tokens": 20, **say.usage},
        }

    @staticmethod
    def events(message):
        yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
        for index, block in enumerate(message["content"]):
            if block["type"] == "tool_use":
                start, deltas = (
                    {"input": {}},
                    [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
                )
            else:
                start = dict.fromkeys((name for name in block if name != "type"), "")
                deltas = [{"type": f"{name}_delta", name: block[name]} for name in start]
            yield {"type": "content_block_start", "index": index, "content_block": block | start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
        yield {"type": "message_stop"}


class Gemini(Dialect):
    def reply(self, whose, say):
        asked, waiting = self.asked, 0
        for content in asked["contents"]:
            need(waiting == sum("functionResponse" in part for part in content["parts"]), "calls and responses differ")
            calls = [part for part in content["parts"] if "functionCall" in part]
            waiting = len(calls)
            need(not calls or calls[0].get("thoughtSignature"), "function call is missing a thought_signature")
        tools = [one["name"] for tool in asked.get("tools", ()) for one in tool["functionDeclarations"]]
        wants_json = asked.get("generationConfig", {}).get("responseMimeType") == "application/json"
        need(not (tools and wants_json and "2.5" in self.model), "function calling with a JSON response is unsupported")
        text, calls = self.content(say, tools)
        parts = [{"text": text}] * bool(text) + [{"functionCall": {"name": name, "args": args}} for name, args in calls]
        parts[0] = {**parts[0], "thoughtSignature": base64.b64encode(self.state.encode()).decode()}
        finish = {"length": "MAX_TOKENS", "refusal": "SAFETY", "error": "MALFORMED_FUNCTION_CALL", None: "STOP"}
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish[say.end]}],
            "modelVersion": self.model,
            "responseId": f"r{self.number}",
            "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120, **say.usage},
            **say.more,
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, path = self.server, self.path.partition("?")[0]
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(asked)
        dialect = {"completions": Chat, "responses": Responses, "messages": Claude}.get(path.split("/")[-1], Gemini)
        model = asked.get("model") or path.split("/")[-1].partition(":")[0]
        try:
            need(server.script, "the script has ended")
            say, kind = server.script[0], "application/json"
            if (status := say.status) == 200:
                body = dialect(server, asked, model).reply(path.split("/")[1], say)
            else:
                body = {
                    "error": {"code": status, "message": say.text or "busy", **({"input": asked} if say.text else {})}
                }
            server.script.pop(0)
        except Invalid as error:
            server.rejected.append(str(error))
            status, kind = 400, "application/json"
            body = {"type": "error", "error": {"type": "invalid_request_error", "message": str(error)}}
        text = json.dumps(body)
        if status == 200 and asked.get("stream"):
            kind = "text/event-stream"
            text = "".join(f"event: {one['type']}\ndata: {json.dumps(one)}\n\n" for one in dialect.events(body))
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(text), "Retry-After": 7}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def provider():
    """Put `Say`s in `provider.script`, and read `provider.requests` and `provider.rejected`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests, server.rejected, server.issued = [], [], [], {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
