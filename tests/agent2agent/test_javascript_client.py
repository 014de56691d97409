import json
import os
import shutil
import subprocess
from pathlib import Path

CLIENT = Path(__file__).with_name("js") / "client.js"


def test_the_official_javascript_client_verifies_the_card_and_drives_tasks_on_both_bindings(serve, needs):
    why = f"needs node, and `npm install --no-package-lock --prefix {CLIENT.parent}`"
    needs(shutil.which("node") and CLIENT.with_name("node_modules").exists(), why)
    caller = serve()
    ended = subprocess.run(
        ["node", CLIENT, caller.url], env={**os.environ, "TOKEN": caller.token}, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    seen = json.loads(ended.stdout)
    assert (seen["signed"], seen["altered"]) == (True, False)
    for found in (seen["JSONRPC"], seen["HTTP+JSON"]):
        assert "TaskNotFound" in found.pop("missing")
        assert found == {
            "streamed": ["task", "statusUpdate", "artifactUpdate", "statusUpdate", "artifactUpdate", "statusUpdate"],
            "predicted": {"temperature": 450, "fraction": 0.45},
            "answered": {"cutoff": 520, "functional": "PBE"},
            "followed": ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_CANCELED"],
            "listed": ["TASK_STATE_CANCELED"],
        }
