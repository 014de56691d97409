"""Runs a campaign, puts its requests to the person, and shows how it ended."""

from __future__ import annotations

import contextlib
import shlex
import sys
from collections.abc import Sequence

from labwarden.campaigns import find_campaign
from labwarden.cli.common import open_lab
from labwarden.cli.demo import story
from labwarden.cli.demo.terminal import confirm, heading, paragraph, pasteable, pick, print_rows, progress_bar
from labwarden.cli.output import DONE, FAILED, print_json, say, wants_json
from labwarden.cli.views import compact, print_request, print_run, subject
from labwarden.errors import BadInput
from labwarden.lab.run import Run
from labwarden.ledger.recorder import Observer
from labwarden.ledger.runs import contract_file_of
from labwarden.trust.requests import Request
from labwarden.values.wording import amounts

_COLLEAGUE = "demo colleague"


class Demo:
    def __init__(self, name: str) -> None:
        self.name, self.campaign = name, find_campaign(name)
        self.lab = open_lab(str(self.campaign.contract))
        self.store = self.lab._access.connection.location
        self.attended = sys.stdin.isatty() and sys.stdout.isatty() and not wants_json()

    def play(self, resume: str | None = None) -> int:
        """Gives the exit code."""
        run, told = self.go_on(self.find(resume)) if resume else self.start(), dict[str, object]()
        stays = self.attended
        if self.name == "screen" and run.requests and run.summary()["failed_calls"]:
            stays = stays and (bool(resume) or story.open_morning(self.lab, run))
            if (stays or resume) and run._latest().id == run.id and run.requests:
                told = story.repair(self.lab, run, self.show_result)
            run = self.go_on(story.go_on_live(self.lab, run)) if stays or resume else run._latest()
        while run.requests and stays and self.decide(run):
            run = self.go_on(run)
        if run.status == "completed":
            self.show_result(run)
            if self.name == "screen":
                told |= story.repair(self.lab, run, self.show_result) if run.result["failed"] else {}
                told |= story.export(self.lab, run._latest())
        elif not run.requests:
            print_run(run)
        report = self.lab.verify()
        say(f"\nLedger verified: {report.records} signed records." if report.ok else f"NOT VERIFIED: {report.error}.")
        if run.requests:
            self.hand_over(run)
        else:
            say(f"To look through it in a browser:\n  {self.command('console')}")
        if wants_json():
            print_json({**run.to_json(), "verified": report.ok, **told})
        is_sound = report.ok and told.get("export_verified", True)
        return DONE if is_sound and run.status in ("completed", "waiting") else FAILED

    def command(self, *words: str) -> str:
        return pasteable(self.store, *words)

    def _bar(self) -> contextlib.AbstractContextManager[Observer | None]:
        return progress_bar(*self.campaign.counts) if self.campaign.counts else contextlib.nullcontext()

    def start(self) -> Run:
        paragraph(self.campaign.about)
        paragraph(self.campaign.limits)
        if self.campaign.form:
            heading("The form")
            for field, value in self.campaign.example().items():
                say(f"  {field}: {value if isinstance(value, str) else compact(value)}")
        with self._bar() as observer:
            return self.lab.demo(self.name, observer=observer)

    def find(self, run: str) -> Run:
        found = self.lab.get(run)
        if contract_file_of(self.lab._store, found.id) != str(self.campaign.contract):
            raise BadInput(f"Run {found.id} is not the {self.name} demo. Name its demo, or use `labwarden resume`.")
        return found

    def go_on(self, run: Run) -> Run:
        with self._bar() as observer:
            return self.lab.resume(run, observer=observer)

    def _second_person(self, run: Run) -> str:
        """A short-lived token, with which the one person here can play another."""
        return self.lab.people.add(f"{_COLLEAGUE} {run.id}", ["view", "approve"], lasts="12 h")

    def decide(self, run: Run) -> bool:
        """False if the person left the requests open."""
        heading("The agents need you")
        self._show(requests := run.requests)
        if requests[0].kind == "question":
            if (answer := pick("Your answer", requests[0].fields["choices"])) is not None:
                self.lab.answer(requests[0], answer)
            return answer is not None
        verdict: bool | None = True
        if not requests[0].votes:
            verdict = confirm("Approve?" if len(requests) == 1 else f"Approve all {len(requests)}?")
            if verdict is not None:
                (self.lab.approve if verdict else self.lab.deny)(requests)
        if verdict and requests[0].needs > 1:
            verdict = confirm("The contract needs a second person. Approve as a colleague too?")
            if verdict is not None:
                colleague = self.lab.acting_as(self._second_person(run))
                (colleague.approve if verdict else colleague.deny)(run.waiting)
                self.lab.people.revoke(f"{_COLLEAGUE} {run.id}")
        return verdict is not None

    def _show(self, requests: Sequence[Request]) -> None:
        """The first in full, and a line for each like it."""
        for request in requests:
            if request is requests[0] or request.group != requests[0].group:
                print_request(request, hint=False)
            else:
                say(f"{request.id}  {request.kind}  {subject(request)}  {amounts(request.cost)}")

    def hand_over(self, run: Run) -> None:
        heading(f"Run {run.id} waits for you")
        requests = run.requests
        self._show(() if self.attended else requests)
        if self.name == "screen" and (failed := run.summary()["failed_calls"]):
            say(f"\nIt passed over {failed} alloys that failed. To find out why, mend them and cast the best of all,")
            say(f"open Morning with `{self.command('console')}`,")
            say(f"or do it here with `{self.command('demo', self.name, '--resume', run.id)}`.")
        say("\nIt is only rows in the store now, and can wait for days. To go on:")
        if requests[0].kind == "question":
            say(f"  {self.command('answer', requests[0].id, requests[0].fields['choices'][0])}")
        elif not requests[0].votes:
            say(f"  {self.command('approve', *run.waiting)}")
        if requests[0].needs > 1:
            say(f"  LABWARDEN_TOKEN={shlex.quote(self._second_person(run))} {self.command('approve', *run.waiting)}")
        say(f"  {self.command('resume', run.id)}")
        say(f"For the rest of the demo, then:\n  {self.command('demo', self.name, '--resume', run.id)}")

    def show_result(self, run: Run, title: str = "Results") -> None:
        heading(title)
        result = run.to_json()["result"]
        print_rows(result[self.campaign.table])
        for name, value in result.items():
            if name != self.campaign.table and not name.endswith("_unit") and value is not None:
                text = value if isinstance(value, str) else compact(value, 200)
                say(f"{name.replace('_', ' ')}: {text} {result.get(f'{name}_unit', '')}".rstrip())
        spent = {row["unit"]: row["spent"] for row in reversed(self.lab.budget(run)) if row["spent"]}
        say(f"spent so far: {amounts(spent) or 'nothing'}")
