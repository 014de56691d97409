import re
from pathlib import Path


def test_the_export_button_gives_a_crate_that_verifies(lab, start, owner, stranger):
    run = start("repeat", value="<b>x</b>")
    link = re.search(r'href="([^"]+)" download[^>]*>Export<', owner.get(f"/runs/{run.id}").text)[1]
    crate = owner.get(link)
    assert crate.headers["content-disposition"] == f'attachment; filename="{run.id}.crate.zip"'
    Path("crate.zip").write_bytes(crate.content)
    report = lab.verify_export("crate.zip", key=lab.store.folder / "public.pem")
    assert (report.ok, report.run) == (True, run.id)

    assert owner.get(link, params={"format": "html"}).headers["content-disposition"].startswith("attachment")
    assert (owner.get(link, params={"format": "../x"}).status_code, stranger.get(link).status_code) == (400, 401)
