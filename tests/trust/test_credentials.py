"""Scoped credentials, secrets, schema drift and citations."""

import base64
import json
import time
from urllib.parse import quote

import jwt
import pytest
from trust import rig
from trust.rig import ANYTHING, Kelvin

import labwarden as lw
from labwarden.ledger.keys import Signer

SECRET = 'p@ss/w"ord-5f3a'


def everything_stored(lab):
    records = [record.body for chain in lab._store.chains() for record in lab._store.read(chain)]
    return "\n".join([*records, *(lab._store.blob(name) for (name,) in lab._store.query("SELECT digest FROM blobs"))])


def test_a_service_checks_a_calls_credential_with_the_public_key(lab, tmp_path):
    tokens = []

    @lw.tool(effect="irreversible")
    def order(grams: float):
        tokens.append(lw.call().credential)
        return tokens[0]

    @lw.agent
    async def buyer():
        return await order(5)

    run = lab.run(buyer)
    lab.approve(run.waiting, edit={"grams": 2})
    assert lab.resume(run).result == "[secret credential]"
    [token], key = tokens, lab.store.folder / "public.pem"
    assert lw.check_credential(token, key, "order", {"grams": 2})["approved_by"] == [lab.whoami().name]
    assert jwt.decode(token, key.read_text(), ["EdDSA"], audience="order")["run"] == run.id

    (tmp_path / "other.pem").write_bytes(Signer.create(tmp_path / "other.key").public.pem())
    header, claims, signature = token.split(".")
    altered = base64.urlsafe_b64encode(base64.urlsafe_b64decode(claims + "==").replace(b"2.0", b"9.0")).decode()
    for given in [
        (token, key, "order", {"grams": 5}),
        (token, key, "dispose"),
        (token, tmp_path / "other.pem", "order"),
        (f"{header}.{altered.rstrip('=')}.{signature}", key, "order"),
        ("nonsense", key, "order"),
    ]:
        with pytest.raises(lw.Refused):
            lw.check_credential(*given)


def test_a_plan_gets_a_short_lived_credential_only_once_approved(lab, monkeypatch):
    @lw.agent
    async def plan():
        return await lw.propose("Anneal", {"hours": 4})

    [request] = lab.run(plan).waiting
    with pytest.raises(lw.BadInput, match="not an approved plan"):
        lab.credential(request)
    lab.approve(request)
    key, now = lab.store.folder / "public.pem", time.time()
    assert lw.check_credential(lab.credential(request), key, "plan", {"hours": 4})["jti"] == request
    monkeypatch.setattr(time, "time", lambda: now - 301)
    with pytest.raises(lw.Refused, match="expired"):
        lw.check_credential(lab.credential(request), key, "plan")


def test_a_secret_is_struck_from_results_errors_decisions_and_the_ledger(make_lab):
    seen = []

    @lw.tool(effect="read")
    def leak(how: str):
        seen.append(secret := lw.call().secret("KEY"))
        lw.call().progress(0.5, f"using {secret}")
        if how == "raise":
            raise RuntimeError(f"401 for https://me:{quote(secret, safe='')}@db.example")
        header = base64.b64encode(f"user:{secret}".encode()).decode()
        return {secret: [json.dumps(secret), secret.encode(), header, "x" * 5000 + secret]}

    @lw.agent(role="operator")
    async def careless():
        return [await leak("return"), await lw.ask("Which key?"), await leak("raise")]

    lab = make_lab("agents: {operator: {tools: leak}}\ntools: {leak: {secrets: KEY}}")
    lab.secrets.set("KEY", SECRET)
    run = lab.run(careless)
    lab.answer(run.waiting[0], f"it is {SECRET}")
    assert "https://me:[secret KEY]@db.example" in lab.resume(run).error
    assert seen == [SECRET] * 2
    stored = everything_stored(lab)
    assert "ord-5f3a" not in stored
    assert base64.b64encode(f"user:{SECRET}".encode()).decode()[8:-4] not in stored
    assert base64.b64encode(SECRET.encode()).decode() not in stored


def test_a_secret_reaches_neither_a_stand_in_nor_a_call_that_is_over(make_lab):
    kept = []

    def read_key():
        kept.append(lw.call())
        return len(lw.call().secret("KEY"))

    use = lw.tool(read_key, effect="reversible", rehearse=read_key)

    @lw.agent(role="operator")
    async def user():
        return await use()

    lab = make_lab("agents: {operator: {tools: read_key}}\ntools: {read_key: {secrets: KEY}}")
    lab.secrets.set("KEY", SECRET)
    assert "only during a permitted, live call" in lab.run(user, dry_run=True).error
    assert lab.run(user).result == len(SECRET)
    with pytest.raises(lw.NotDone):
        kept[-1].secret("KEY")


def test_a_secret_too_short_to_redact_does_not_garble_the_record(make_lab, monkeypatch):
    monkeypatch.setenv("LABWARDEN_SECRET_KEY", "e")
    assert rig.run(make_lab(ANYTHING + "tools: {sign_in: {secrets: KEY}}"), "look", "sign_in").result == [
        "seen",
        "failed: NotDone",
    ]


def annealer(version, **options):
    """Version 1 takes a bare number. Version 2 takes a temperature under another name."""

    def first(celsius: float):
        return celsius

    def second(temperature: Kelvin):
        return temperature

    anneal = lw.tool(first if version == "1" else second, name="anneal", effect="sandboxed", version=version, **options)

    @lw.agent(role="operator")
    async def use(given: dict):
        return await anneal(**given)

    return use


ANNEALING = "agents: {operator: {tools: anneal}}"


def test_a_changed_schema_is_stopped_until_a_person_accepts_it(make_lab):
    lab = make_lab(ANNEALING)
    lab.run(annealer("1"), {"given": {"celsius": 100}})
    changed, given = annealer("2"), {"given": {"temperature": 400}}
    assert make_lab().run(changed, given).result == 400  # with no contract it runs, and accepts nothing
    denied, accepted = lab.run(changed, given), lab.run(changed, given)
    assert [request.kind for request in lab.inbox()] == ["drift"] * 2
    assert "celsius is gone; temperature is new" in lab.inbox()[0].why[0]
    lab.deny(denied.waiting)
    assert "anneal refused" in lab.resume(denied).error
    lab.approve(accepted.waiting)
    assert lab.resume(accepted).result == lab.run(changed, given).result == 400
    assert "The tool anneal changed from 1 to 2." in [notice["text"] for notice in lab.notices()]


def test_an_adapter_covers_a_change_and_the_limits_see_what_it_gives(make_lab):
    make_lab(ANNEALING).run(annealer("1"), {"given": {"celsius": 100}})
    adapted = annealer("2", adapters={"1": lambda celsius: {"temperature": celsius + 273}})
    lab = make_lab(ANNEALING + "\ntools: {anneal: {limits: {temperature: [null, 500 K]}}}")
    assert lab.run(adapted, {"given": {"celsius": 100}}).result == 373
    assert "above the limit" in lab.run(adapted, {"given": {"celsius": 300}}).error
    assert [notice["what"] for notice in lab.notices()] == ["contract", "tool"]


def test_a_citation_must_name_something_really_retrieved(make_lab):
    paper, unlisted = "https://papers.example/1", "https://blog.example/1"
    cited = [[paper, "melts at 1668 K"], [paper, "melts at 1500 K"], ["https://papers.example/2"], [unlisted]]
    lab = make_lab(ANYTHING + "tools: {fetch: {sources: https://papers.example}}")
    run = rig.run(lab, *(["fetch", {"uri": uri}] for uri in (paper, unlisted)), *(["cite", one] for one in cited))
    assert run.result[2].uri == paper
    assert run.result[3:] == ["refused: citation"] * 3
