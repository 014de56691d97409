"""100 streaming A2A tasks at once, through the real command and the SDK's client. No event may be lost."""

import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
from a2a.client import ClientConfig, create_client
from a2a.types import Message, Role, SendMessageRequest, TaskState

from labwarden.connect.a2a import parts

TASKS, STEPS = 100, 20
AGENTS = f"""
import threading
import labwarden as lw

everyone = threading.Barrier({TASKS})

@lw.tool(effect="sandboxed")
def count(number: int) -> int:
    everyone.wait(120)  # so all the tasks are certain to be open at once
    for step in range(1, {STEPS} + 1):
        lw.call().progress(step / {STEPS}, f"{{number}}:{{step}}", partial=[number, step] if step % 4 == 0 else None)
    return number

@lw.agent
async def counter(number: int) -> int:
    return await count(number)
"""


def expected(number):
    events = ["task"]
    for step in range(1, STEPS + 1):
        events += [[number, step]] * (step % 4 == 0) + [f"{number}:{step}"]
    return [*events, number, TaskState.Name(TaskState.TASK_STATE_COMPLETED)]


async def follow(client, number):
    message = Message(message_id=str(number), role=Role.ROLE_USER, parts=[parts.data_part({"number": number})])
    events = []
    async for event in client.send_message(SendMessageRequest(message=message)):
        if event.HasField("artifact_update"):
            events.append(parts.read_data(event.artifact_update.artifact.parts[0]))
        elif event.HasField("status_update"):
            status = event.status_update.status
            events.append(parts.text_of(status.message.parts) or TaskState.Name(status.state))
        else:
            events.append(event.WhichOneof("payload"))
    return events


async def follow_all(url, token):
    headers, limits = {"Authorization": f"Bearer {token}"}, httpx.Limits(max_connections=TASKS)
    async with httpx.AsyncClient(headers=headers, limits=limits, timeout=180, trust_env=False) as http:
        client = await create_client(url, ClientConfig(httpx_client=http))
        return await asyncio.gather(*(follow(client, number) for number in range(TASKS)))


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "counting.py").write_text(AGENTS)
        command = [sys.executable, "-m", "labwarden", "serve", "counting.py", "--port", "0", "--store", "lab"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[-1]
                started = time.perf_counter()
                streams = asyncio.run(follow_all(url, Path(folder, "lab", "a2a.token").read_text()))
                seconds = time.perf_counter() - started
            finally:
                server.terminate()
    wanted = [expected(number) for number in range(TASKS)]
    lost = sum(event not in got for got, want in zip(streams, wanted, strict=True) for event in want)
    exact = sum(got == want for got, want in zip(streams, wanted, strict=True))
    print(
        f"{TASKS} concurrent streaming A2A tasks: {lost} of {sum(map(len, wanted))} events lost  target 0  "
        f"{'met' if exact == TASKS else 'SHORT'}  {exact} streams exact and in order, in {seconds:.1f} s"
    )


if __name__ == "__main__":
    main()
