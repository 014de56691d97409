"""The agent that the A2A conformance kit drives. The kit says what it wants by the start of each message's id.

Its case for an unsupported media type expects success, so this agent takes any file. kit_settings.yaml has the other
three ways in which the run differs from a default server. To repeat it, keep a copy of the kit outside this repository.
In its tck/webhook/server.py, bind the receiver to 127.0.0.1 and port 8799. Start the server:

    labwarden serve tests/agent2agent/kit_agent.py --settings tests/agent2agent/kit_settings.yaml --port 8797

Then, in the kit's folder, with a filter that leaves out the cases that register webhooks at example.com:

    skip='push_not_supported or push_notification_not_supported or (TestPushNotificationCrud and not nonexistent)'
    pytest tests/compatibility --sut-host http://127.0.0.1:8797 --transport jsonrpc,http_json \\
      --webhook-host 127.0.0.1 -k "not ($skip)"
"""

import asyncio

import labwarden as lw
from labwarden.connect.a2a import Incoming, Reply

TEXTS = {
    "tck-artifact-text": "Generated text content",
    "tck-stream-001": "Stream hello from TCK",
    "tck-stream-003": "Stream task lifecycle",
    "tck-stream-ordering-001": "Ordered output",
    "tck-stream-artifact-text": "Streamed text content",
}


@lw.tool(effect="sandboxed")
def write_output(size: int) -> lw.File:
    (path := lw.call().folder / "output.txt").write_text("x" * size)
    return lw.File(path)


@lw.tool(effect="sandboxed")
def write_in_chunks() -> str:
    for chunk in ("chunk-1 ", "chunk-2"):
        lw.call().progress(partial=chunk)
    return "chunk-1 chunk-2"


@lw.agent
async def conform(incoming: Incoming, attachment: lw.File | None = None):
    """Does what the conformance kit's scenarios describe. It takes any file, as the kit's own agent does."""
    wants = incoming.message_id.startswith
    if wants("tck-input-required"):
        while (await lw.ask("What next?")).startswith("TCK history message"):
            pass
    elif wants("tck-reject-task"):
        raise lw.Refused("scenario", "rejected")
    elif wants("tck-message-response"):
        return Reply("Direct message response")
    elif wants("tck-artifact-data"):
        return {"key": "value", "count": 42}
    elif wants(("tck-artifact-file", "tck-stream-artifact-file")):
        return await write_output(2 << 20 if wants("tck-artifact-file-url") else 20)  # a large file goes by address
    elif wants("tck-stream-artifact-chunked"):
        return await write_in_chunks()
    elif wants("test-resubscribe-message-id"):
        await asyncio.sleep(4)
    return next((text for prefix, text in TEXTS.items() if wants(prefix)), "Hello from TCK")
