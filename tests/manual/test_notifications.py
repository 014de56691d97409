import json
import re
from pathlib import Path

from manual.page import commands_in
from trust import rig
from trust.test_notifications import MAKE, receiver, settled  # noqa: F401


def test_the_channels_of_the_page_load_and_its_webhook_is_what_arrives(page, make_lab, receiver, store):  # noqa: F811
    notifications = page("contracts", since="Notifications")
    channels = notifications.take("yaml")
    make_lab(rig.ANYTHING + channels)
    # Only the webhook is kept, and it is sent to the test's own receiver.
    ours = re.sub(r"  - apprise:.*?(?=  - webhook)", "", channels, flags=re.S)
    lab = make_lab(rig.ANYTHING + ours.replace("https://hooks.example", f"http://{receiver.host}"))
    rig.run(lab, MAKE)
    assert settled(lab)[0]["waiting"] == 1

    (cron,) = commands_in(notifications.take("sh").removeprefix("*/5 * * * * "))
    notifications.words["/data/lab"] = store
    notifications.command(*cron)
    lab.stop(reason="a drill")
    settled(lab)

    (message,), shown = receiver.got, json.loads(notifications.take("json"))
    assert shown.keys() == message.json.keys()
    assert shown["events"][0].keys() - {"request"} < message.json["events"][0].keys()
    Path("public.pem").write_bytes((lab.store.folder / "public.pem").read_bytes())
    given = f"import labwarden as lw; body, headers = {message.body!r}, {message.headers!r}"
    assert notifications.run(before=given, after="print(message['topics'])") == "['alarm']\n"
