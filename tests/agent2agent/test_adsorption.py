import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import labwarden as lw
from labwarden.campaigns import adsorption

CAMPAIGN = "labwarden.campaigns.adsorption"
DOOMED = f"""
    import os, signal
    from {CAMPAIGN} import providers
    from {CAMPAIGN}.providers import cluster

    relax = providers._relaxed

    def relax_until_killed(atoms):
        if len(set(atoms.symbols)) == 3:  # the parts are relaxed, and CO is now on the slab
            os.kill(os.getpid(), signal.SIGKILL)
        return relax(atoms)

    providers._relaxed = relax_until_killed
"""


def test_the_campaign_runs_across_processes_and_outlasts_a_provider_killed_mid_task(
    serve_process, lab, cli, write, tmp_path
):
    targets = {name: f"{CAMPAIGN}.providers:{name}" for name in ("vendor", "workstation")}
    targets["cluster"] = write("doomed.py", DOOMED)
    with ThreadPoolExecutor() as pool:
        started = pool.map(lambda name: serve_process("--store", tmp_path / name, target=targets[name]), targets)
        providers = dict(zip(targets, started, strict=True))
    for name, provider in providers.items():
        lab.cards.add(provider.url, key=provider.about["key"])
        lab.secrets.set(name, provider.token)

    contract = Path(adsorption.__file__).with_name("distributed.yaml")
    asked = cli("run", f"{CAMPAIGN}.distributed:adsorb_remotely", "--contract", contract, "--json").json
    lab.answer(asked["waiting"][0], "ontop")
    result = cli("resume", asked["run"], "--json").json["result"]

    assert providers["cluster"].process.wait(60) == -signal.SIGKILL
    assert [(row["provider"], row["status"]) for row in result["subtasks"]] == [
        ("cluster", "failed"),
        ("workstation", "completed (fallback)"),
        ("vendor", "failed"),
        ("workstation", "completed (fallback)"),
    ]
    failed = {row["tool"]: row["error_kind"] for row in lab.log(asked["run"], failed=True)}
    assert failed == {"cluster": "ProviderLost", "vendor": "TaskFailed"}
    with lw.Lab(store=tmp_path / "cluster") as killed:
        assert [(run.status, run.live) for run in killed.runs()] == [("running", False)]
    with lw.Lab(store=tmp_path / "workstation") as spare:
        energies = {run.result["adsorbate"]: run.result["energy"] for run in spare.runs()}
    assert result["delta_e"] == pytest.approx(energies["CO"] + energies["O2"] / 2, abs=1e-3)
    assert result["delta_e"] < 0 and lab.verify().ok
