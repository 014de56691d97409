import os
import re
import shutil
import subprocess

import httpx
from manual.page import ROOT
from waiting import until

WORKFLOW = """
    from typing import Annotated
    import labwarden as lw

    @lw.tool(effect="irreversible")
    def cast_ingot(temperature: Annotated[float, lw.Unit("K")]) -> float:
        return temperature

    @lw.agent
    async def cast():
        return await cast_ingot(1500)
"""


def test_curl_reads_the_inbox_and_approves_with_an_edit(page, lab, write, needs):
    needs(shutil.which("curl"), "curl is not on PATH.")
    run = lab.run(f"{write('casting.py', WORKFLOW)}:cast")
    (request,), token = run.requests, lab.people.add("ada", scopes=["view", "approve"])
    with lab.console(port=0) as console:
        words = {"LABWARDEN_TOKEN": token, "CONSOLE": console.url, "ID": request.id, "SHOWN": request.shown}
        script = ["sh", "-ec", page("http-api").take("sh")]
        printed = subprocess.check_output(script, env={**words, "PATH": os.environ["PATH"]}, text=True)
        until(lambda: run.status == "completed" and not run.live)
    assert (request.shown in printed, run.result) == (True, 1400)


def route_rows(described):
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            fields = {one["name"]: one["required"] for one in route.get("parameters", ()) if one["in"] == "query"}
            if body := route.get("requestBody"):
                name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                shape = described["components"]["schemas"][name]
                fields |= {field: field in shape.get("required", ()) for field in shape["properties"]}
            listed = [f"**{name}**" for name in fields if fields[name]] + [name for name in fields if not fields[name]]
            yield route["tags"][0], f"| `{method.upper()} {path}` | {', '.join(listed)} | {route['description']} |"


def test_the_page_lists_every_route_with_its_fields(lab):
    with lab.console(port=0) as console, httpx.Client(trust_env=False, timeout=60) as client:
        client.get(console.link())
        described = client.get(f"{console.url}/api/openapi.json").json()
    listed = re.findall(r"^\| `(?:GET|POST) .*", (ROOT / "docs/http-api.md").read_text(), re.MULTILINE)
    assert set(listed) == {row for _, row in route_rows(described)}
