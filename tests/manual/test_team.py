from labwarden import team
from labwarden.team.validation import read


def test_the_guide_goes_as_it_says(page, lab):
    guide = page("team")
    assert guide.run() == "hepes pH 7.5\n"
    assert read(team.Plan, guide.save("yaml", "plan.yaml"), "The plan").steps[2].after == ["blank", "model"]

    guide.save("yaml", "filled.yaml")
    _, submitted = guide.type()
    assert lab.request(submitted["waiting"][0]).kind == "plan"

    _, nudged, _, _, approved, searched = guide.type()
    assert "prioritize: Mg, Al" in nudged["restated"]
    assert (approved[0]["args"]["reserve"], searched["result"]["evaluated"]) == ({"gpu_hours": 200}, 10)

    correction, _, listed = guide.type()
    assert (listed, correction["text"]) == ([correction], "relax: use max_steps=200 where lattice=hcp")
