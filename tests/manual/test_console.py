import json
import signal

import httpx
from manual.page import commands_in


def test_the_command_and_the_method_each_give_a_link_that_signs_in(page, cli):
    manual = page("console")
    (words,) = commands_in(manual.take("console"))
    process = cli.start(*("0" if word == "8765" else word for word in words), "--json")
    served = json.loads("".join(iter(process.stdout.readline, "}\n")) + "}")
    assert httpx.get(served["link"], trust_env=False, timeout=60).headers["set-cookie"]
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    serve = "import labwarden as lw; console = lw.Lab().console(port=0); print(console.link())"
    visit = "import httpx; print(httpx.get(console.link(), trust_env=False, timeout=60).status_code); console.close()"
    link, status = manual.run(0, before=serve, after=visit).split()
    assert ("/sign-in?code=" in link, status) == (True, "303")
