"""Notifications, sent to a receiver that the test runs on loopback."""

import base64
import datetime
import email.policy
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Message
from aiosmtpd.smtp import AuthResult
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_public_key
from postgres_server import free_port
from trust import rig
from trust.rig import ANYTHING, done, enforces, hot, sim
from waiting import until

import labwarden as lw
from labwarden.trust import courier

MAIL_PASSWORD = "p@ss/w&rd #1+5%"
MAKE = hot(400, "synthesize")
ALARM = "escalate: [{after: simulate, when: result.yield > 1, do: notify}]\n"


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), server.status
            server.tries.append(self.path)
            server.answers.wait(60)
            if status == 200:
                server.got.append(SimpleNamespace(body=body, headers=dict(self.headers), json=json.loads(body)))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.got, server.tries, server.status, server.answers = [], [], 200, threading.Event()
    server.answers.set()
    server.host = f"127.0.0.1:{server.server_port}"
    server.topics = lambda: [event["topic"] for message in server.got for event in message.json["events"]]
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.answers.set()
    server.shutdown()
    server.server_close()


def notifying(receiver, more="", rules=""):
    return ANYTHING + rules + f"notify:\n  - {{webhook: 'http://{receiver.host}/hook', {more}}}\n"


def settled(lab):
    """Let the background thread do what is due, and end."""
    courier.finish(lab._store)
    until(lambda: not any(thread.name == "labwarden notifications" for thread in threading.enumerate()))
    return lab.notify()


@enforces("notify", "notify.*.webhook", "notify.*.console")
def test_a_command_sends_its_request_signed_and_with_a_link_before_it_exits(make_lab, receiver, cli):
    lab = make_lab(notifying(receiver, "console: 'https://lab.example/'"))
    [request] = cli(*rig.command(MAKE)).json["waiting"]
    [message], key = receiver.got, lab.store.folder / "public.pem"
    [event] = lw.check_webhook(message.body, message.headers, key)["events"]
    assert (event["request"], event["link"]) == (request, f"https://lab.example/inbox/{request}")
    assert "synthesize(temperature=400.0); it is irreversible" in message.json["text"]

    headers = {name.lower(): value for name, value in message.headers.items()}
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + message.body
    load_pem_public_key(key.read_bytes()).verify(base64.b64decode(headers["webhook-signature"][4:]), signed)
    with pytest.raises(lw.Refused):
        lw.check_webhook(message.body.replace(b"400", b"300"), message.headers, key)
    assert (lab.notify(), len(receiver.got)) == ([], 1)


def test_an_old_message_is_refused_as_a_replay(make_lab, receiver, later):
    lab = make_lab(notifying(receiver))
    rig.run(lab)
    settled(lab)
    later(301)
    with pytest.raises(lw.Refused, match="replay"):
        lw.check_webhook(receiver.got[0].body, receiver.got[0].headers, lab.store.folder / "public.pem")


def test_a_live_run_tells_of_requests_alarms_stops_and_its_end_and_a_burst_takes_one_line(make_lab, receiver):
    lab = make_lab(notifying(receiver, rules=ALARM))
    run = lab.start(rig.operator, {"steps": [sim(2), ["together", [hot(300 + n, "synthesize") for n in range(30)]]]})
    until(lambda: receiver.topics().count("request") == 30)
    assert "(and 29 more like it)" in receiver.got[-1].json["text"]
    lab.stop("gas leak")
    until(lambda: "stopped the lab: gas leak" in receiver.got[-1].json["text"])
    lab.cancel(run).wait()
    settled(lab)
    assert [topic for topic in receiver.topics() if topic != "request"] == ["alarm", "alarm", "completion"]


@enforces("notify.*.apprise")
def test_apprise_delivers_with_a_password_that_stays_out_of_the_ledger(make_lab, receiver, cli):
    lab = make_lab(ANYTHING + f"notify:\n  - apprise: json://me:${{PASSWORD}}@{receiver.host}/hook")
    lab.secrets.set("PASSWORD", "p@ss/word")
    run = cli(*rig.command(["look"])).json["run"]
    [message] = receiver.got
    assert (message.json["title"], message.json["message"]) == ("labwarden: 1 completion", f"Run {run} completed.")
    assert message.headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss/word').decode()}"
    assert not any("p@ss" in record.body for chain in lab._store.chains() for record in lab._store.read(chain))


@pytest.mark.parametrize(
    "entry",
    [
        "webhook: https://me:hunter22@hooks.example",
        "webhook: https://hooks.example/?api_key=hunter22",
        "apprise: mailto://me:hunter22@example.org",
        "apprise: slack://T1/B2/hunter22",
        "{webhook: 'https://hooks.example', console: 'https://lab.example/?token=hunter22'}",
    ],
)
def test_a_url_that_holds_a_password_is_refused_and_not_echoed(make_lab, entry):
    with pytest.raises(lw.BadInput, match=r"contract\.yaml:3: notify\.0\.") as caught:
        make_lab(f"notify:\n  - {entry}")
    assert "hunter22" not in str(caught.value)


@enforces("notify.*.at_once", "notify.*.digest_every")
def test_the_rest_waits_for_one_digest(make_lab, receiver, later):
    lab = make_lab(notifying(receiver, "at_once: alarm, digest_every: 2 h", ALARM))
    rig.run(lab, sim(2))
    make_lab(notifying(receiver, "at_once: alarm, digest_every: 2 h", ALARM) + "# edited")
    rig.run(lab, sim(0))
    assert (settled(lab)[0]["waiting"], receiver.topics()) == (3, ["alarm"])
    later(7000)
    assert lab.notify()[0]["waiting"] == 3
    later(7300)
    lab.resume_all()
    assert [message.json["title"] for message in receiver.got[1:]] == ["labwarden: 2 completions, 1 change"]


@enforces("notify.*.quiet_hours", "notify.*.wake_for")
@pytest.mark.parametrize(("wake_for", "at_night"), [("", ["alarm"]), ("wake_for: []", [])])
def test_quiet_hours_hold_messages_back_and_drop_requests_decided_meanwhile(
    make_lab, receiver, later, wake_for, at_night
):
    now, hour = datetime.datetime.now(datetime.UTC), datetime.timedelta(hours=1)
    lab = make_lab(notifying(receiver, f"quiet_hours: '{now - hour:%H:%M}-{now + hour:%H:%M}', {wake_for}", ALARM))
    run = rig.run(lab, sim(2), ["together", [MAKE, hot(410, "synthesize")]])
    settled(lab)
    assert receiver.topics() == at_night
    lab.deny(run.waiting[0])
    later(3700)
    assert (lab.notify(), receiver.topics()) == ([], ["alarm", "request"])


def test_a_receiver_that_hangs_blocks_nothing(make_lab, receiver):
    lab = make_lab(notifying(receiver))
    receiver.answers.clear()
    run = rig.run(lab, MAKE)
    until(lambda: receiver.tries)
    lab.approve(run.waiting)
    assert (lab.resume(run).result, receiver.got) == (["made"], [])


def test_a_failed_delivery_permits_nothing_and_is_retried(make_lab, receiver):
    lab = make_lab(notifying(receiver))
    receiver.status = 500
    run = rig.run(lab, MAKE)
    until(lambda: receiver.tries)
    assert (lab.resume(run).status, done()) == ("waiting", [])
    receiver.status = 200
    until(lambda: receiver.got)
    assert (settled(lab), receiver.topics()) == ([], ["request"])


def test_another_process_retries_and_a_redirect_is_not_followed(make_lab, receiver, cli):
    lab = make_lab(notifying(receiver))
    receiver.status = 302
    rig.run(lab, "look")
    assert settled(lab)[0]["error"] == "the receiver answered 302"
    receiver.status = 200
    for process in [cli.start("notify") for _ in range(2)]:
        process.communicate()
    assert (receiver.topics(), set(receiver.tries)) == (["completion"], {"/hook"})


def test_a_missing_secret_is_reported_and_its_messages_are_kept(make_lab, receiver):
    lab = make_lab(ANYTHING + "notify:\n  - webhook: ${HOOK}")
    rig.run(lab, "look")
    assert "labwarden secret set HOOK" in settled(lab)[0]["error"]
    lab.secrets.set("HOOK", f"http://{receiver.host}/private")
    assert (lab.notify(retry_now=True), receiver.topics()) == ([], ["completion"])


@pytest.fixture
def mail_server(monkeypatch):
    """It takes mail only after STARTTLS and a login, as a university's does."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=mail")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    Path("mail.pem").write_bytes(builder.sign(key, SHA256()).public_bytes(Encoding.PEM))
    Path("mail.key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    (tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain("mail.pem", "mail.key")
    monkeypatch.setenv("SSL_CERT_FILE", str(Path("mail.pem").absolute()))

    class Inbox(Message):
        def handle_message(self, message):
            server.got.append(email.message_from_bytes(message.as_bytes(), policy=email.policy.default))

    def log_in(smtp, session, envelope, mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"ada", MAIL_PASSWORD.encode()), handled=False)

    options = {"tls_context": tls, "require_starttls": True, "authenticator": log_in, "auth_required": True}
    server = Controller(Inbox(), "127.0.0.1", free_port(), **options)
    server.got = []
    server.start()
    yield server
    server.stop()


@pytest.mark.sqlite_only
@pytest.mark.parametrize("login", ["ada:${MAIL}@127.0.0.1:PORT/?", "127.0.0.1:PORT/?user=ada&pass=${MAIL}&"])
def test_mail_goes_over_tls_with_a_login_and_an_agents_text_stays_text(make_lab, mail_server, login):
    url = f"mailtos://{login}from=lab@lab.example&to=pi@lab.example".replace("PORT", str(mail_server.port))
    lab = make_lab(ANYTHING + f"notify:\n  - apprise: '{url}'")

    @lw.agent(role="operator")
    async def curious():
        await lw.ask('Is 300 °C <a href="x">safe</a>?')

    lab.secrets.set("MAIL", "not the password")
    lab.run(curious)
    assert "535" in settled(lab)[0]["error"]
    lab.secrets.set("MAIL", MAIL_PASSWORD)
    assert lab.notify(retry_now=True) == []

    [message] = mail_server.got
    assert (message["X-RcptTo"], message["Subject"]) == ("pi@lab.example", "labwarden: 1 request")
    assert 'Is 300 °C <a href="x">safe</a>?' in message.get_body(["plain"]).get_content()
    assert message.get_body(["html"]) is None
