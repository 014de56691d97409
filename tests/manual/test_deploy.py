import configparser
import contextlib
import shlex

import pytest
from fleet import Fleet
from manual.page import EXAMPLES, commands_in
from waiting import until

import labwarden as lw

SCREEN = """
    import labwarden as lw

    @lw.agent
    async def screen():
        return await lw.ask("Which furnace?")
"""


@pytest.fixture
def store(postgres):
    """The role and the database that the page makes, without TLS, since the server has no certificate."""
    return f"postgresql://labwarden:{postgres.password}@127.0.0.1:{postgres.port}/lab"


def test_a_team_server_set_up_as_the_page_says_runs_a_worker_and_a_second_host(page, postgres, store, write, tmp_path):
    deploy = page("deploy")
    with postgres.connect_as_admin() as admin:
        for statement in deploy.take("sql").replace("...", postgres.password).splitlines():
            admin.execute(statement)
    write("screen.py", SCREEN)
    write("contract.yaml", "version: 1")

    worker, detach, inbox = commands_in(deploy.take("sh"))
    unit = configparser.ConfigParser()
    unit.read(EXAMPLES / "labwarden-worker.service")
    assert shlex.split(unit["Service"]["ExecStart"].replace("/srv/lab/", ""))[1:] == worker[:-1]
    with contextlib.closing(Fleet(store, tmp_path)) as fleet:
        started = fleet.start(*worker[1:-2], "0").ready()
        run = deploy.command(*detach)["run"]
        until(lambda: started.events("run released", run=run))
        assert [request["run"] for request in deploy.command(*inbox)] == [run]

    node2 = deploy.command("key", "show", env={"LABWARDEN_HOME": str(tmp_path / "node2")})
    deploy.words |= {"PUBLIC_KEY": node2["public_key"], "KEY": node2["key"]}
    _, listed, revoked = deploy.commands("key add PUBLIC_KEY --host node2", "key list", "key revoke KEY --reason Lost")
    assert (listed[1]["host"], listed[1]["revoked"], bool(revoked["revoked"])) == ("node2", None, True)

    # tests/facility/test_artifacts.py has a real S3 server.
    for place in (f"{tmp_path}/project", f"file://{tmp_path}/bucket"):
        assert deploy.command("store", "artifacts", place) == {"artifacts": place}
    with lw.Lab(store=store) as lab:
        assert lab.verify().ok
