from pathlib import Path


def test_a_shared_cause_is_confirmed_and_a_lone_glitch_found(page):
    manual = page("confirming")
    manual.save("python", "cells.py")
    (test,) = manual.type()[1]["confirmations"]
    assert test["summary"] in manual.path.read_text()
    (search,) = manual.type(codes=(0, 1))[1]["searches"]
    assert (search["verdict"], search["index"], search["path"]) == ("transient", 6, "weighing/weigh#5")
    assert search["evidence"].partition("), ")[2] in manual.path.read_text()
    assert Path("misread").exists()
    assert manual.run() == "transient weighing/weigh#5\n"
