"""After any history, each count and state that people are shown is what the signed records say."""

import csv
import json
import random
import re
from collections import Counter

import pytest
from account import plant
from record_types import misfits_of

from labwarden.cli.views import print_run

KINDS = ["ok", "ok", "fail", "too big", "heat", "heat", "vent", "pour", "valve", "jam"]
ENDED = ("completed", "failed", "cancelled")


class Ledger:
    """Reads the records as docs/ledger-format.md describes them, with none of the product's readers."""

    def __init__(self, lab):
        self.chains = {}
        for chain, body in lab._store.query("SELECT chain, body FROM records ORDER BY chain, seq"):
            self.chains.setdefault(chain, []).append(json.loads(body))
        assert [misfit for chain in self.chains.values() for record in chain for misfit in misfits_of(record)] == []
        self.decided = {one["request"]: one["outcome"] for one in self.of("lab", "decision")}

    def of(self, chain, kind):
        return [record for record in self.chains[chain] if record["kind"] == kind]

    def items(self, run):
        parent, items, intents = self.chains[run][0].get("parent"), [], {}
        inherited = self.items(parent["run"]) if parent else []
        for record in self.chains[run]:
            if record["kind"] == "intent":
                intents[record["path"]] = record
            elif record["kind"] in ("result", "note"):
                items.append(intents.get(record["path"], {}) | record)
            for first, last in record["items"] if record["kind"] == "reuse" else ():
                taken = [inherited[first] | {"path": last}] if isinstance(last, str) else inherited[first : last + 1]
                items += [item | {"reused": True} for item in taken]
        return items

    def open_requests(self, run):
        closed = {record["request"] for record in self.of(run, "closed")}
        return [record for record in self.of(run, "request") if record["id"] not in closed]

    def asked(self, request):
        return self.decided.get(request["id"], "expired" if "expires" in request else "waiting")

    def calls(self, run):
        """By path, the outcome and the marks."""
        calls = {}
        for item in (item for item in self.items(run) if item["kind"] == "result" and item["type"] == "tool"):
            outcome = "rehearsed" if item.get("rehearsed") and item["status"] == "ok" else item["status"]
            if outcome == "refused" and item["error"]["code"] in ("denied", "expired"):
                outcome = item["error"]["code"]
            calls[item["path"]] = (outcome, bool(item.get("reused")), "edit" in item)
        for request in self.open_requests(run):
            calls[request["path"]] = (self.asked(request).replace("approved", "queued"), False, False)
        return calls

    def state(self, run):
        status = self.of(run, "status")[-1]
        if status["status"] == "waiting":
            return "waiting" if {self.asked(one) for one in self.open_requests(run)} == {"waiting"} else "ready"
        if "undo_of" in self.chains[run][0] and status["status"] == "completed":
            return "failed" if status["result"]["failed"] else "completed"
        code = status.get("error", {}).get("code")
        return code if code in ("denied", "expired") else "refused" if code else status["status"]


def act(lab, chance):
    runs = [run for run in lab.runs() if run.summary()["agent"] == "shift"]
    run, requests = runs and chance.choice(runs), lab.inbox()
    action = (
        chance.choice(["start", "start", "decide", "decide", "decide", "resume", "fork", "end"]) if runs else "start"
    )
    if action == "start":
        given = {"steps": chance.choices(KINDS, k=chance.randint(1, 6)), "strict": chance.random() < 0.4}
        lab.run(plant.shift, given, campaign=chance.choice(["a", "b", None]))
    elif action == "decide" and requests:
        request, edit = chance.choice(requests), chance.choice([None, {"temperature": 450}])
        lab.approve(request, edit=edit if request.tool == "heat" else None) if chance.random() < 0.6 else lab.deny(
            request
        )
    elif action == "resume":
        lab.resume_all()
    elif action == "fork":
        lab.fork(run, **chance.choice([{"failed": True, "set": {"compute.steps": 60}}, {"seed": 1}]))
    elif action == "end" and run.status not in ENDED:
        lab.cancel(run)
    elif action == "end" and run._outline().can_undo:
        lab.undo(run)


def numbers(text):
    """By outcome, from words such as "2 failed" or "1 was denied"."""
    pattern = r"\b(\d+) (?:other )?(?:calls? )?(?:was |were )?(failed|refused|denied|expired)"
    return sum((Counter({word: int(count)}) for count, word in re.findall(pattern, text)), Counter())


@pytest.mark.parametrize("seed", range(8))
def test_each_count_and_state_is_the_ledgers(lab, seed, capsys):
    chance = random.Random(seed)
    for _ in range(22):
        act(lab, chance)
    ledger, due = Ledger(lab), {run.id for run in lab.due()}
    for run in lab.runs():
        calls, state = ledger.calls(run.id), ledger.state(run.id)
        outcomes = Counter(outcome for outcome, _, _ in calls.values())
        unsuccessful = Counter({word: outcomes[word] for word in ("failed", "refused", "denied", "expired")})
        assert {call["path"]: (call["outcome"], call["reused"], call["edited"]) for call in run.calls()} == calls
        for told in (run.summary(), lab.status(run)):
            assert (told["state"], told["outcomes"], told["calls"]) == (state, outcomes, len(calls))
            assert (told["failed_calls"], told["resumable"]) == (outcomes["failed"], run.id in due)
        with lab.export(run, format="csv").open() as file:
            rows = {
                row["path"]: (row["outcome"], *map(json.loads, (row["reused"], row["edited"])))
                for row in csv.DictReader(file)
            }
        assert rows == calls
        report = lab.export(run, format="html").read_text()
        assert f">{state}</span></h1>" in report and numbers(re.search(r"<p>\d+ calls.*", report)[0]) == unsuccessful
        print_run(run)
        printed = capsys.readouterr().out.partition("\n")[0]
        assert f" {state} ({len(calls)} calls" in printed and numbers(printed.partition("(")[2]) == unsuccessful
        assert run._outline().root.outcomes == outcomes
        assert numbers(lab.morning(run=run).verdict.split(". ")[-1]) == unsuccessful

    morning = lab.morning()
    assert sorted(one["run"] for campaign in morning.campaigns for one in campaign.runs) == sorted(
        set(ledger.chains) - {"lab"}
    )
    waiting = [
        one["id"] for run in lab.runs() for one in ledger.open_requests(run.id) if ledger.asked(one) == "waiting"
    ]
    assert sorted(request.id for request in morning.requests) == sorted(waiting)
    for campaign in morning.to_json()["campaigns"]:
        assert campaign["states"] == Counter(map(ledger.state, campaign["counted"]))
        assert campaign["outcomes"] == Counter(
            call[0] for run in campaign["counted"] for call in ledger.calls(run).values()
        )
    for row in lab.budget():
        runs = [run.id for run in lab.runs(row["campaign"])]
        assert row["spent"] == sum(
            one.get("cost", {}).get("gpu_hours", 0) for run in runs for one in ledger.of(run, "result")
        )
