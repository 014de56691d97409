from pathlib import Path

from manual.page import EXAMPLES

import labwarden as lw
from labwarden import team
from labwarden.team.validation import read


def test_the_guide_goes_as_it_says(page, lab, tmp_path):
    guide = page("team")
    assert guide.run(0, after=(EXAMPLES / "study.py").read_text()) == "hepes pH 7.5\n"
    assert read(team.Plan, guide.save("yaml", "plan.yaml"), "The plan").steps[2].after == ["blank", "model"]

    guide.save("yaml", "filled.yaml")
    (tmp_path / "src").symlink_to(Path(lw.__file__).parents[1])
    added, submitted = guide.type()
    assert (lab.request(submitted["waiting"][0]).kind, "reactor.yaml" in added["held_to"]) == ("plan", True)

    _, nudged, _, _, approved, searched = guide.type()
    assert "prioritize: Mg, Al" in nudged["restated"]
    assert (approved[0]["args"]["reserve"], searched["result"]["evaluated"]) == ({"gpu_hours": 200}, 10)

    correction, _, listed = guide.commands(
        "preferences correct relax --when lattice=hcp --set max_steps=200",
        "preferences freeze paper",
        "preferences list",
    )
    assert (listed, correction["text"]) == ([correction], "relax: use max_steps=200 where lattice=hcp")
