import datetime
import ipaddress
import json
import socket
import ssl
import time

import httpx
import jwt
import pytest
from agent2agent.wire import PROVIDER, Caller, little_server, message, result, state
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from waiting import until

import labwarden as lw

START_AND_READ = ["tasks.start", "tasks.read", "artifacts.read"]


def refusals(caller, sent=None):
    """The HTTP status and error of a send over JSON-RPC, over REST, and as a stream."""
    sent = sent or message("greet", "Ada")
    answers = [
        caller.post("SendMessage", message=sent),
        caller.http.post("/message:send", json={"message": sent}),
        caller.post("SendStreamingMessage", message=sent),
    ]
    assert answers[0].json()["jsonrpc"] == "2.0" and answers[1].json()["error"]["code"] == answers[1].status_code
    (found,) = {(answer.status_code, answer.json()["error"]["message"]) for answer in answers}
    return found


def test_our_tokens_are_needed_by_default_and_can_be_revoked(serve, lab):
    owner = serve()
    assert owner.url.startswith("http://127.0.0.1:")
    assert refusals(Caller(owner.url))[0] == refusals(Caller(owner.url, "lw_guess"))[0] == 401
    assert Caller(owner.url).post("ListTasks").headers["WWW-Authenticate"].startswith("Bearer")
    brief = lab.people.add("brief", START_AND_READ, 0.001)
    until(lambda: "brief" not in [person.name for person in lab.people.list()])
    assert refusals(Caller(owner.url, brief))[0] == 401
    status, words = refusals(Caller(owner.url, lab.people.add("reader", ["tasks.read", "run", "admin"])))
    assert status == 403 and "tasks.start" in words
    lab.people.revoke("a2a-client")
    assert refusals(owner)[0] == 401
    assert serve().about["token_file"] is None
    assert lab.runs() == []


def test_a_caller_sees_only_its_own_tasks_and_results_need_their_scope(serve, lab):
    owner = serve("push_to: http://127.0.0.1:9/unused")
    task = owner.send(message("clarify"))
    other = Caller(owner.url, lab.people.add("other", ["tasks.start", "tasks.read", "tasks.cancel", "tasks.push"]))
    for method in ("GetTask", "CancelTask", "SubscribeToTask"):
        assert other.error(method, id=task["id"])["code"] == -32001
    assert other.error("ListTaskPushNotificationConfigs", taskId=task["id"])["code"] == -32001
    assert other.error("SendMessage", message=message(None, "1", taskId=task["id"]))["code"] == -32001
    assert other.call("ListTasks")["tasks"] == []
    assert owner.get(task) == task

    events = list(other.stream("SendStreamingMessage", message=message("predict", {"temperature": 400, "steps": 2})))
    own = other.get(events[0]["task"])
    assert state(own) == "COMPLETED"
    assert "artifact" not in json.dumps([events, own])
    assert other.call("ListTasks", includeArtifacts=True)["tasks"][0]["artifacts"] == []


@pytest.fixture
def issuer():
    key = ec.generate_private_key(ec.SECP256R1())
    keys = [{**jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True), "kid": "one"}]

    def token(signed_with=key, algorithm="ES256", **changes):
        claims = {"iss": "campus", "aud": "our-lab", "sub": "ada", "exp": time.time() + 3600}
        claims = {**claims, "scope": " ".join(START_AND_READ), **changes}
        kept = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(kept, signed_with, algorithm, {"kid": "one"})

    with little_server(lambda *request: (200, {"keys": keys})) as url:
        token.settings = f"issuers: {{campus: {{issuer: campus, audience: our-lab, jwks: '{url}/keys'}}}}\n"
        yield token


def test_only_a_sound_jwt_from_a_listed_issuer_starts_a_task(serve, lab, issuer):
    url = serve(issuer.settings).url
    for expected, words, token in [
        (401, "expired", issuer(exp=time.time() - 60)),
        (401, "exp", issuer(exp=None)),
        (401, "not yet valid", issuer(nbf=time.time() + 3000)),
        (401, "Audience", issuer(aud="another-lab")),
        (401, "issuer", issuer(iss="elsewhere")),
        (401, "not signed", issuer(None, "none")),
        (401, "not signed", issuer("a shared secret of thirty-two bytes", "HS256")),
        (401, "Signature", issuer(ec.generate_private_key(ec.SECP256R1()))),
        (401, "refused", "not.a.token"),
        (403, "tasks.start", issuer(scope="tasks.read approve")),
    ]:
        status, said = refusals(Caller(url, token))
        assert status == expected and words in said, said
    assert lab.runs() == []
    task = Caller(url, issuer()).send(message("greet", "Ada"))
    start = lab.get(task["id"])._journal.start
    assert (result(task), start["by"], start["via"]) == ("Hello, Ada", "campus:ada", "jwt")


def test_rules_see_the_callers_attributes_and_refuse_when_they_cannot_be_evaluated(serve, lab, issuer):
    rules = """
callers: {a2a-client: {attributes: {group: staff}}}
rules:
  - {require: "caller.attributes.group in ['staff', 'guests']", otherwise: Join a group.}
  - {require: "size(delegation) == 0 || caller.attributes.group == 'staff'", otherwise: Only staff may delegate.}
  - {require: use != 'training', otherwise: Not for training.}
  - {require: "skill != 'predict' || input.temperature < 600.0 && input.steps < 9", otherwise: Too hot.}
"""
    staff = serve(issuer.settings + rules)
    guest = Caller(staff.url, issuer(group="guests"))
    delegated = message("greet", "Ada", metadata={"skill": "greet", "delegation": ["bo"]})
    assert refusals(Caller(staff.url, issuer())) == (403, "Join a group.")
    assert refusals(guest, delegated) == (403, "Only staff may delegate.")
    assert refusals(guest, {**delegated, "metadata": {"skill": "greet", "use": "training"}}) == (
        403,
        "Not for training.",
    )
    assert refusals(staff, message("predict", {"temperature": "400 °C"})) == (403, "Too hot.")
    assert lab.runs() == []
    assert state(staff.send(delegated)) == state(guest.send(message("predict", {"temperature": 400}))) == "COMPLETED"


def test_each_caller_has_its_own_rate_limit(serve, lab):
    owner = serve("callers: {busy: {rate: 2 per 1 h}}")
    busy = Caller(owner.url, lab.people.add("busy", START_AND_READ))
    answers = [busy.post("SendMessage", message=message("greet", "Ada")) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 429]
    assert int(answers[2].headers["Retry-After"]) > 0
    assert len(lab.runs()) == 2
    assert state(owner.send(message("greet", "Ada"))) == "COMPLETED"


def test_oversized_and_malformed_bodies_get_the_protocols_error_and_start_nothing(serve, lab):
    caller = serve("max_request_bytes: 50000")
    assert refusals(caller, message("greet", "x" * 50_000))[0] == 413

    def post(body, path="/", media_type="application/json"):
        return caller.http.post(path, content=body, headers={"Content-Type": media_type})

    def send(**changes):
        return json.dumps({"message": {**message("echo", {"value": {}}), **changes}})

    assert post(iter([b" " * 30_000] * 2)).status_code == 413  # in chunks, with no length given
    assert post(send(), "/message:send", "text/plain").status_code == 415
    whole = {b"{": -32700, b"\xff\xfe{": -32700, b"[" * 20_000: -32700, b"[]": -32600, b"7": -32600, b"": -32700}
    for body, code in whole.items():
        assert post(body).json()["error"]["code"] == code, body[:9]
        assert post(body, "/message:send").status_code == 400, body[:9]
    for params in [
        send(parts=[]),
        send(parts=[{}]),
        send(parts="text"),
        send(parts=[{"data": {"value": {"x": float("nan")}}}]),
        send(parts=[{"data": [1]}]),
        send(parts=[{"text": "\ud800"}]),
        send(messageId=""),
        send(metadata={"skill": ["echo"]}),
        send(metadata={"skill": "echo", "delegation": 3}),
        "{}",
    ]:
        answer = post(f'{{"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {params}}}')
        assert answer.json()["error"]["code"] == -32602, params
        assert post(params, "/message:send").status_code == 400, params
    assert caller.error("Explode")["code"] == -32601
    assert caller.error("GetTask", id="../lab\0")["code"] == -32001
    assert lab.runs() == []


def make_certificate(folder, name, authority=None):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signing_key, signer = authority or (key, subject)
    day, here = datetime.timedelta(1), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    draft = x509.CertificateBuilder(
        signer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    for extension, critical in [
        (x509.BasicConstraints(authority is None, None), True),
        (x509.KeyUsage(True, False, False, False, False, authority is None, False, False, False), True),
        (x509.SubjectAlternativeName([here]), False),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()), False),
    ]:
        draft = draft.add_extension(extension, critical)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / f"{name}.pem").write_bytes(draft.sign(signing_key, hashes.SHA256()).public_bytes(pem) + private)
    return key, subject


def test_a_listed_certificate_is_an_identity(serve, lab, other_lab, tmp_path):
    authority = make_certificate(tmp_path, "authority")
    for name in ("server", "robot", "unlisted"):
        make_certificate(tmp_path, name, authority)
    (forged := tmp_path / "forged").mkdir()
    make_certificate(forged, "robot", make_certificate(forged, "authority"))
    settings = """
        tls: {certificate: server.pem, key: server.pem, clients: authority.pem}
        callers: {"cert:robot": {scopes: [tasks.start, artifacts.read]}}
    """
    url = serve(settings, lab=other_lab).url

    def holding(file):
        context = ssl.create_default_context(cafile="authority.pem")
        if file:
            context.load_cert_chain(file)
        return Caller(url, verify=context)

    assert (refusals(holding(None))[0], refusals(holding("unlisted.pem"))[0]) == (401, 403)
    with pytest.raises(httpx.TransportError):
        holding(forged / "robot.pem").post("ListTasks")
    assert other_lab.runs() == []
    greet = lw.remote(url, "greet", effect="read", authority="authority.pem", certificate=("robot.pem", "robot.pem"))

    @lw.agent
    async def ask():
        return await greet("robot")

    assert lab.run(ask).result == "Hello, robot"
    assert other_lab.runs()[0]._journal.start["by"] == "cert:robot"


def test_without_authentication_only_localhost_is_answered(serve):
    caller = serve("authentication: none")
    assert state(caller.send(message("greet", "Ada"))) == "COMPLETED"
    caller.http.headers["Host"] = "pages.invalid"
    assert refusals(caller)[0] == 403


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("push_too: http://127.0.0.1:1", "a2a.yaml:1.*Did you mean 'push_to'"),
        ("rules: [{require: 'callr.name == 1'}]", "callr"),
        ("rate: often", "not a rate"),
        ("# rate: 1/min", "has no settings"),
        ("version: 2.10", "in quotes"),
        ("skills: {predikt: }", "Did you mean 'predict'"),
        ("callers: {bo: {scopes: [tasks.start]}}", "come from its token"),
        ("issuers: {a: {issuer: a, audience: b, jwks: 'http://keys.invalid'}}", "neither https"),
        ("tls: {certificate: a2a.yaml, key: a2a.yaml}", "PEM"),
        ("tls: {certificate: gone.pem, key: gone.pem}", "no file"),
        ("{authentication: none, url: 'https://lab.invalid'}", "this machine alone"),
    ],
)
def test_mistaken_settings_are_named_and_nothing_is_made(serve, lab, settings, words):
    with pytest.raises(lw.BadInput, match=words):
        serve(settings)
    assert not lab.store.exists


def test_other_machines_are_not_served_in_clear(lab, monkeypatch):
    monkeypatch.setattr(
        "labwarden.connect.a2a.server.app.listen", lambda *address: pytest.fail("it would have listened")
    )
    with pytest.raises(lw.BadInput, match="in clear"):
        lab.serve(PROVIDER, host="lab.invalid")


def test_a_port_in_use_is_bad_input(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = cli("serve", PROVIDER, "--port", taken.getsockname()[1])
    assert ended.code == 2 and "Choose another with --port" in ended.err
