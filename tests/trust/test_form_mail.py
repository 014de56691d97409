"""A form's email address, against a mail server that the test runs on loopback."""

import email
import socketserver
import threading

import pytest
from trust.rig import enforces
from waiting import until

import labwarden as lw
from labwarden import team


class Notice(team.Form):
    contact: str

    def narrowing(self):
        return {"notify": [self.contact]}


@lw.agent
async def task(form: Notice):
    form.accept()
    return await lw.ask("Which support?")


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        recipients = []
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            verb = line[:4].upper()
            if verb == b"RCPT":
                recipients.append(line.decode().partition("<")[2].partition(">")[0])
            elif verb == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                message = email.message_from_bytes(b"".join(iter(self.rfile.readline, b".\r\n")))
                self.server.got += [(to, message["Subject"]) for to in recipients]
            elif verb == b"RSET" or verb == b"MAIL":
                recipients = []
            self.wfile.write(b"221 bye\r\n" if verb == b"QUIT" else b"250 ok\r\n")


@pytest.fixture
def mail():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Smtp) as server:
        server.got, server.daemon_threads = [], True
        server.url = f"mailto://127.0.0.1:{server.server_address[1]}/pi@lab.example?from=lab@lab.example"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("submitted", [True, False])
def test_the_address_on_a_form_is_told_of_its_run_and_of_no_other(make_lab, mail, submitted):
    channel = f"apprise: '{mail.url}&cc=safety@lab.example', form_recipients: '*@lab.example'"
    lab, form = make_lab(f"notify: [{{{channel}}}]"), {"contact": "ana+co2@Lab.example"}
    run = lab.forms.submit(task, form) if submitted else lab.run(task, {"form": form})
    until(lambda: len(mail.got) == 3)
    lab.answer(run.waiting[0], "silica")
    lab.resume(run)
    until(lambda: len(mail.got) == 6)
    lab.forms.submit(task, {"contact": "ben@lab.example"})
    until(lambda: len(mail.got) == 9)
    told = [subject for to, subject in mail.got if to == form["contact"]]
    assert told == ["labwarden: 1 request", "labwarden: 1 completion"]
    assert [to for to, _ in mail.got].count("safety@lab.example") == 3


@enforces("notify.*.form_recipients")
@pytest.mark.parametrize("allowed", ["", ", form_recipients: '*@lab.example'"])
def test_an_address_that_the_contract_does_not_allow_is_refused_at_submission(make_lab, mail, allowed, caplog):
    lab, form = make_lab(f"notify: [{{apprise: '{mail.url}'{allowed}}}]"), {"contact": "ana@lab.example.org"}
    with pytest.raises(lw.BadInput) as raised:
        lab.forms.submit(task, form)
    assert ("no mail channel" in raised.value.fields["contact"], lab.runs()) == (True, [])
    lab.run(task, {"form": form})
    until(lambda: mail.got)
    assert (lab.notify(), {to for to, _ in mail.got}) == ([], {"pi@lab.example"})
    assert "Nothing is sent" in caplog.text


def test_only_a_mail_channel_takes_recipients(make_lab):
    with pytest.raises(lw.BadInput, match="needs a mail channel"):
        make_lab("notify: [{webhook: 'http://127.0.0.1/hook', form_recipients: '*'}]")
