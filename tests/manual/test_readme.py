import subprocess

from manual.page import ROOT

FROM_PYTHON = """\
from screen import lw, screen

lab = lw.Lab(contract="contract.yaml")
run = lab.run(screen, input={"temperatures": [400, 450]})
lab.approve(run.waiting)
assert lab.resume(run).result == {"ran_at": 450}
assert lab.verify().ok
"""


def test_the_readmes_lab_runs_from_the_shell_and_from_python(page):
    readme = page("README")
    for line in readme.take("sh").splitlines():  # test_demo.py runs the one, and this is the other
        assert subprocess.run([*line.partition("#")[0].split(), "--dry-run"], cwd=ROOT).returncode == 0
    readme.save("python", "screen.py")
    readme.save("yaml", "contract.yaml")
    started, _, _, resumed, _, verified = readme.type()
    assert (started["status"], resumed["result"], verified["ok"]) == ("waiting", {"ran_at": 440}, True)
    readme.run(0, after=FROM_PYTHON)
