"""The OpenClaw recipe, set up on a machine as its page says, with a mock Telegram and a scripted model."""

import json
import re
import shlex
from pathlib import Path

import chat
from machine import CURL, Session, wait_for
from model import Model

RECIPE = Path(__file__).parent.parent / "recipes/openclaw"
FOLDER = "~/.config/scabbard/assistant"
OWNER, STRANGER = 7001, 9002
KEY = "sk-proj-R3alKeyThatMustStayOutside0123456789"


class Assistant:
    def __init__(self, machine, web):
        self.machine = machine
        self.bot = chat.Bot("1234567890:AAAssistantT0kenThatMustStayOutside")
        self.asker = chat.Bot("2345678901:AAAskersT0kenThatMustStayOutside0123")
        self.model = Model([])
        self.detour = chat.Detour(web.port)
        web.reply = lambda request: chat.reply([self.bot, self.asker], request) or self.model.reply(request)
        machine.use_programs()
        machine.env["https_proxy"] = self.detour.url
        for name in ("AGENTS", "SOUL", "IDENTITY", "USER"):
            machine.project = machine.put(f"~/assistant/{name}.md", "Be brief.\n").parent
        for file in filter(Path.is_file, RECIPE.iterdir()):
            machine.put(f"{FOLDER}/{file.name}", file.read_text().replace("OWNER_ID", str(OWNER)), file.stat().st_mode)
        machine.put(f"{FOLDER}/assistant.token", f"{self.bot.token}\n", 0o600)
        machine.put(f"{FOLDER}/asks.token", f"{self.asker.token}\n", 0o600)
        settings = json.loads(re.sub(r"(?m)^ *//.*", "", machine.get(f"{FOLDER}/openclaw.json")))
        provider = {"api": "anthropic-messages", "baseUrl": "https://model.test", "apiKey": KEY}
        settings["models"] = {"providers": {"own": provider | {"models": [{"id": "m", "name": "m"}]}}}
        settings["agents"]["defaults"]["model"] = {"primary": "own/m"}
        machine.put("~/.openclaw/openclaw.json", settings)
        self.listener = machine.popen(self.command_of("assistant-asks.service"), cwd="~/")

    def command_of(self, unit):
        line = re.search(r"(?m)^ExecStart=(.*)", self.machine.get(f"{FOLDER}/{unit}"))[1]
        return [word.replace("%h", str(self.machine.home)) for word in shlex.split(line)]

    def start(self, *flags, command=None, **options):
        """Starts the service's command, or another in OpenClaw's place."""
        words = self.command_of("assistant.service")
        end = words.index("--")
        rest = ["--agent=openclaw", "--", *command] if command else words[end:]
        return self.machine.popen([*words[:end], *self.machine.flags, *flags, *rest], **options)

    def session(self, *flags):
        """A shell in OpenClaw's place, in which `send METHOD JSON` prints the status."""
        session = Session(self.machine, self.start(*flags, command=["sh"]))
        session.do(f"""BOT=https://{chat.HOST}/bot$TELEGRAM_BOT_TOKEN
            send() {{ {CURL} -H content-type:application/json --data-binary "$2" "$BOT/$1"; }}""")
        return session

    def shorten_hours(self, to):
        self.machine.put(f"{FOLDER}/plan.toml", self.machine.get(f"{FOLDER}/plan.toml").replace('"1h"', f'"{to}"'))

    def asks(self):
        """The text of each ask that the second bot has put to the owner, and its buttons by their labels."""
        asks = [fields for fields in self.asker.sent("sendMessage", OWNER) if "reply_markup" in fields]
        keys = [[key for (key,) in ask["reply_markup"]["inline_keyboard"]] for ask in asks]
        return [
            (ask["text"], {key["text"]: key["callback_data"] for key in own})
            for ask, own in zip(asks, keys, strict=True)
        ]

    def ask(self, number):
        return wait_for(lambda: self.asks()[number - 1 :], 120)[0]

    def answer(self, number, label):
        self.asker.press(OWNER, self.ask(number)[1][label])

    def close(self):
        self.detour.close()
