"""Runs a campaign, puts its requests to the person, and shows how it ended."""

from __future__ import annotations

import sys

from labwarden.campaigns import find_campaign
from labwarden.cli.common import DONE, FAILED, print_json, print_table, say
from labwarden.cli.demo.terminal import confirm, heading, paragraph, pasteable, progress_bar
from labwarden.cli.views import amounts, print_request, print_run
from labwarden.lab.lab import Lab
from labwarden.lab.run import Run
from labwarden.ledger.opening import store_location
from labwarden.trust.requests import Request


class Demo:
    def __init__(self, name: str, store: str | None, as_json: bool) -> None:
        self.campaign = find_campaign(name)
        self.lab = Lab(self.campaign.contract, store)
        self.store = store_location(store)
        self.as_json = as_json
        self.attended = sys.stdin.isatty() and sys.stdout.isatty() and not as_json

    def play(self) -> int:
        """Gives the exit code."""
        paragraph(self.campaign.about)
        paragraph(self.campaign.limits)
        with progress_bar("relax", 210) as observer:
            run = self.lab.run(self.campaign.target, observer=observer)
        while run.requests and self.attended and all(map(self.decide, run.requests)):
            run = self.lab.resume(run)
        if run.status == "completed":
            self.show_result(run)
        elif run.requests:
            self.hand_over(run)
        else:
            print_run(run)
        verified = self.verify()
        if self.as_json:
            print_json({**run.to_json(), "verified": verified})
        return DONE if verified and run.status in ("completed", "waiting") else FAILED

    def command(self, *words: str) -> str:
        return pasteable(self.store, *words)

    def decide(self, request: Request) -> bool:
        """False if the person left it open."""
        heading("The agents need you")
        print_request(request)
        if (verdict := confirm("Approve?")) is not None:
            (self.lab.approve if verdict else self.lab.deny)(request)
        return verdict is not None

    def hand_over(self, run: Run) -> None:
        heading(f"Run {run.id} waits for you")
        for request in () if self.attended else run.requests:
            print_request(request)
        say("\nIt is only rows in the store now, and can wait for days. To go on:")
        for request in run.requests:
            say(f"  {self.command('approve', request.id)}")
        say(f"  {self.command('resume', run.id)}")

    def show_result(self, run: Run) -> None:
        heading("Results")
        result = run.result
        rows = [(r["formula"], r["lattice"], f"{r['formation_energy']:.3f}", r["volume"]) for r in result["best"]]
        print_table(["alloy", "lattice", "formation energy (eV/atom)", "volume (Å³/atom)"], rows)
        say(f"{result['failed']} of {result['screened']} calculations failed. Ingot: {result['ingot']}")
        say(f"Spent: {amounts({row['unit']: row['spent'] for row in self.lab.budget(run)})}.")

    def verify(self) -> bool:
        report = self.lab.verify()
        say(f"\nLedger verified: {report.records} signed records." if report.ok else f"NOT VERIFIED: {report.error}.")
        return report.ok
