#!/usr/bin/env python3
"""Puts Scabbard's asks to the owner through a second Telegram bot, whose token no sandbox holds.

`asks.py tell` is the notify command, and `asks.py listen` a service that waits for the owner to press a button.
"""

import http.client
import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

OWNER = "OWNER_ID"
TOKEN_FILE = Path(__file__).with_name("asks.token")
# A message holds 4,096 units of UTF-16, and a character takes one or two.
PAGE = 2000
MOST_PAGES = 4
ORDERS = {"once": ["approve", "--once"], "run": ["approve", "--run"], "no": ["deny"], "stop": ["deny", "--stop"]}
FAILURES = (OSError, ValueError, http.client.HTTPException)

Json = dict[str, Any]


def tell(ask_id: str) -> None:
    """Shows all of the ask. One that is too long for that cannot be approved from here."""
    shown = scabbard("approvals", ask_id, "--json")
    if shown.returncode:
        sys.exit(shown.stderr)
    ask = json.loads(shown.stdout)
    text = "\n".join(map(printable, rows(ask)))
    pages = [text[start : start + PAGE] for start in range(0, len(text), PAGE)]
    buttons = {"once": "Yes, once"} if "once" in ask["spans"] else {}
    # For a write, a lasting yes would cover every recipient.
    if ask["action"] == "net.read" and "run" in ask["spans"]:
        buttons["run"] = "Yes, this host until the next restart"
    if len(pages) > MOST_PAGES:
        buttons, pages = {}, [pages[0], f"This is too long to show here. `scabbard approvals {ask_id}` shows it."]
    buttons |= {"no": "No", "stop": "No, and stop the assistant"}
    keys = [[{"text": label, "callback_data": f"{order} {ask_id}"}] for order, label in buttons.items()]
    for page in pages[:-1]:
        say(page)
    say(pages[-1], reply_markup={"inline_keyboard": keys})


def rows(ask: Json) -> list[str]:
    """The agent wrote the resource and the details, so each line starts with a word that it did not."""
    labelled = {"what": [ask["resource"]], "why": ask["reasons"], "input": ask["sources"], "with": ask["details"]}
    lines = [f"{label}: {text}" for label, texts in labelled.items() for text in texts]
    return [f"Scabbard asks you (ask {ask['id']})", *lines]


def printable(text: str) -> str:
    """Spells out line breaks, and control and direction characters."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(text: str, **more: object) -> None:
    """As preformatted text, in which nothing is a link or a command, and of which Telegram fetches no preview."""
    whole = {"type": "pre", "offset": 0, "length": len(text.encode("utf-16-le")) // 2}
    call("sendMessage", chat_id=OWNER, text=text, entities=[whole], link_preview_options={"is_disabled": True}, **more)


def listen() -> None:
    offset = 0
    while True:
        try:
            for update in call("getUpdates", offset=offset, timeout=50, allowed_updates=["callback_query"]):
                offset = update["update_id"] + 1
                obey(update.get("callback_query", {}))
        except FAILURES as error:
            report(error)
            time.sleep(5)


def obey(press: Json) -> None:
    """Anybody can write to a bot, but Telegram vouches for who pressed a button."""
    order = re.fullmatch(r"(\w+) ([0-9a-f]{8})", press.get("data", ""))
    if str(press.get("from", {}).get("id")) != OWNER or not order or order[1] not in ORDERS:
        return
    result = scabbard(*ORDERS[order[1]], order[2])
    outcome = result.stderr.removeprefix("scabbard: ").partition("\n")[0]
    say(printable(f"Ask {order[2]}: {outcome}")[:PAGE])
    call("answerCallbackQuery", callback_query_id=press["id"])


def scabbard(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["scabbard", *arguments], stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8")


def call(method: str, **fields: object) -> Any:
    url = f"https://api.telegram.org/bot{TOKEN_FILE.read_text().strip()}/{method}"
    request = urllib.request.Request(url, json.dumps(fields).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)["result"]


def report(error: Exception) -> None:
    # This one quotes the URL, and with it the token.
    cause = f"{TOKEN_FILE} holds more than a token" if isinstance(error, http.client.InvalidURL) else error
    print(f"asks.py: {cause}", file=sys.stderr, flush=True)


def main(arguments: list[str]) -> None:
    if not OWNER.isdigit():
        sys.exit("asks.py: set OWNER to your numeric Telegram user id")
    if arguments == ["listen"]:
        listen()
    elif arguments == ["tell"] and "SCABBARD_ASK" in os.environ:
        try:
            tell(os.environ["SCABBARD_ASK"])
        except FAILURES as error:
            report(error)
            sys.exit(1)
    else:
        sys.exit("usage: asks.py listen, or SCABBARD_ASK=ID asks.py tell")


if __name__ == "__main__":
    main(sys.argv[1:])
