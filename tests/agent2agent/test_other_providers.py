"""`lw.remote` against an agent built on the bare SDK, behind a front that tests script."""

import contextlib
import socket
import threading
import time

import pytest
import uvicorn
from a2a import helpers, types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import Response

import labwarden as lw


def calling(tool, *args):
    @lw.agent
    async def main():
        return await tool(*args)

    return main


class Shouter(AgentExecutor):
    async def execute(self, context, event_queue):
        if context.current_task is None:
            await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        if context.current_task is None:
            return await updater.requires_input(updater.new_agent_message([types.Part(text="Shout what?")]))
        await updater.add_artifact([types.Part(text=context.get_user_input().upper())])
        return await updater.complete()

    async def cancel(self, context, event_queue):
        raise NotImplementedError


@contextlib.contextmanager
def bare_sdk_agent(streaming, front=lambda token: None):
    """`front` is given each request's token, and may answer in the agent's place."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        card = types.AgentCard(
            name="shouter", description="Shouts.", version="1", capabilities={"streaming": streaming}
        )
        card.supported_interfaces.add(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        handler = DefaultRequestHandler(Shouter(), InMemoryTaskStore(), card)
        app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])

        async def fronted(scope, receive, send):
            answer = scope.get("method") == "POST" and front(Headers(scope=scope).get("authorization"))
            await (answer or app)(scope, receive, send)

        server = uvicorn.Server(uvicorn.Config(fronted, log_config=None, timeout_graceful_shutdown=1))
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(60)


@pytest.mark.parametrize("streaming", [True, False])
def test_an_agent_built_on_the_bare_sdk_can_be_called(lab, streaming):
    with bare_sdk_agent(streaming) as url:
        shout = lw.remote(url, unsigned=True, effect="read", answer=lambda asked: f"{asked.text} hello")
        assert lab.run(calling(shout, "Begin")).result == "SHOUT WHAT? HELLO"


def shouting(lab, front, **options):
    """Gives the run, and the tokens that a second provider was sent."""
    spared = []
    with bare_sdk_agent(False, front) as url, bare_sdk_agent(False, spared.append) as spare:
        shout = lw.remote(url, fallback=spare, unsigned=True, effect="read", answer=lambda asked: "hi", **options)
        return lab.run(calling(shout, "Begin")), spared


def expiring(seen):
    """A front that takes each token once."""
    return lambda token: Response(status_code=401) if token in seen else seen.append(token)


def test_a_token_that_expires_during_a_task_is_looked_up_again(lab):
    tokens, seen = (f"made-up-token-{number}" for number in range(99)), []
    run, spared = shouting(lab, expiring(seen), token=lambda url: next(tokens))
    assert (run.result, spared, len(seen) > 1) == ("HI", [], True)


def test_a_task_that_we_may_no_longer_follow_is_not_repeated_elsewhere(lab):
    run, spared = shouting(lab, expiring([]), token="made-up-token")
    assert ("(Detached)" in run.error, spared) == (True, [])


def test_a_rate_limit_is_waited_out_and_loses_no_task(lab):
    times = []

    def limited(token):
        times.append(time.monotonic())
        return len(times) in (2, 3) and Response(status_code=429, headers={"Retry-After": "0.5"})

    run, spared = shouting(lab, limited, patience=0.1)
    assert (run.result, spared, times[2] - times[1] >= 0.5) == ("HI", [], True)


def test_a_provider_that_cannot_take_a_task_for_long_is_passed_over(lab):
    run, spared = shouting(lab, lambda token: Response(status_code=429, headers={"Retry-After": "3000"}))
    assert (run.result, bool(spared)) == ("HI", True)
