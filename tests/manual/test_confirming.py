import shutil
from pathlib import Path

from manual.page import EXAMPLES

FROM_PYTHON = """\
import labwarden as lw

lab = lw.Lab()
failed = next(run for run in lab.runs() if run.status == "failed")
found = lab.locate(failed, confirm=True)
print(found.searches[0].verdict, found.searches[0].path)
"""


def test_a_shared_cause_is_confirmed_and_a_lone_glitch_found(page):
    manual = page("localization", since="Testing an answer in forks", until="Plain spectra")
    shutil.copy(EXAMPLES / "cells.py", "cells.py")
    (test,) = manual.type()[1]["confirmations"]
    assert test["summary"] in manual.path.read_text()
    (search,) = manual.type(codes=(0, 1))[1]["searches"]
    assert (search["verdict"], search["index"], search["path"]) == ("transient", 6, "weighing/weigh#5")
    assert search["evidence"].partition("), ")[2] in manual.path.read_text()
    assert Path("misread").exists()
    assert manual.run(0, after=FROM_PYTHON) == "transient weighing/weigh#5\n"
