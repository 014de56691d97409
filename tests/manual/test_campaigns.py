from labwarden.campaigns import CAMPAIGNS
from labwarden.ledger.runs import contract_file_of

STAND_IN = """
    import types
    import labwarden as lw

    job = types.SimpleNamespace(formation_energy=-0.1, converged=True)
    my_dft = types.SimpleNamespace(run=lambda formula, lattice, max_steps, folder: job)
"""
SEARCH = """
    from labwarden.campaigns.alloys import search

    search.relax = relax
    lab = lw.Lab()
    run = lab.run(search.search, {"sheet": "mine.csv"})
    lab.approve(run.waiting)
    print(*sorted(f"{row['alloy']} {row['formation_energy']}" for row in lab.resume(run).result["best"]), sep=", ")
"""


def test_the_screens_repair_and_a_search_of_ones_own_sheet_with_ones_own_tool(page, lab, write):
    manual, run = page("campaigns"), lab.demo()
    lab.approve(run.waiting)
    assert contract_file_of(lab._store, lab.resume(run).id) == str(CAMPAIGNS["screen"].contract)
    manual.words["RUN"] = run.id
    located, _, fork, _, verified = manual.commands(
        "locate RUN --by evaluate",
        "fork RUN --failed --set relax.max_steps=60 --preview",
        "fork RUN --failed --set relax.max_steps=60",
        "export FORK --format ro-crate --output crate",
        "verify crate",
    )
    assert located["suspects"][0]["condition"]["field"] == "args.max_steps"
    assert (run.result["failed"], fork["executed"], fork["result"]["failed"], verified["ok"]) == (49, 49, 0, True)

    write("mine.csv", "formula,lattice\nAl3Cu,fcc\nAl0.5Mg0.25Si0.25,hcp\n")
    assert manual.run(before=STAND_IN, after=SEARCH) == "Al12Cu4 fcc -0.1, Al8Mg4Si4 hcp -0.1\n"
