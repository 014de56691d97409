import shutil

from export.study import CONTRACT, finished


def test_the_crate_of_the_page_verifies(page, make_lab):
    export, lab = page("export"), make_lab(CONTRACT)
    export.words["RUN"] = finished(lab).id
    shutil.copy(lab.store.folder / "public.pem", "public.pem")
    written, verified = export.type("sh", codes=(0,))
    assert (verified["run"], verified["records"]) == (export.words["RUN"], written["records"])
