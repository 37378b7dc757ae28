"""A stand-in for Telegram's Bot API. It is as lenient as the real one: any method by GET, in any letter case."""

import email.parser
import email.policy
import itertools
import json
import select
import socket
import socketserver
import threading
import time
import urllib.parse

HOST = "api.telegram.org"
PHOTO = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d49444154789c63f8cfc0f01f00050001ff89993d1d0000000049454e44ae426082"
)


class Bot:
    def __init__(self, token):
        self.token = token
        self.me = {"id": int(token.partition(":")[0]), "is_bot": True, "first_name": "Bot", "username": "test_bot"}
        self.calls = []  # Each method that was called, in lower case, with its fields.
        self.updates = []
        self.numbers = itertools.count(1)
        self.news = threading.Condition()

    def hear(self, sender, **content):
        """A person writes to the bot."""
        self._update(message=self._message(sender, person(sender)) | content)

    def press(self, sender, data):
        """A person presses a button."""
        message = self._message(sender, self.me) | {"text": "?"}
        press = {"id": str(next(self.numbers)), "from": person(sender), "chat_instance": "1", "message": message}
        self._update(callback_query=press | {"data": data})

    def sent(self, method, chat=None):
        """The fields of each call of this method, or of those for this chat."""
        calls = [fields for name, fields in list(self.calls) if name == method.lower()]
        return [fields for fields in calls if chat is None or str(fields.get("chat_id")) == str(chat)]

    def texts(self, chat):
        return [fields["text"] for fields in self.sent("sendMessage", chat)]

    def call(self, method, fields):
        self.calls.append((method, fields))
        if method == "getupdates":
            return self._poll(int(fields.get("offset", 0)), int(fields.get("timeout", 0)))
        if method.startswith(("send", "edit", "forward", "copy")) and method != "sendchataction":
            return self._message(int(fields["chat_id"]), self.me) | {"text": fields.get("text", "")}
        results = {
            "getme": self.me,
            "getwebhookinfo": {"url": "", "has_custom_certificate": False, "pending_update_count": 0},
            "getchat": {"id": fields.get("chat_id"), "type": "private"},
            "getfile": {"file_id": "1", "file_unique_id": "1", "file_size": len(PHOTO), "file_path": "photos/1.png"},
        }
        return results.get(method, True)

    def _message(self, chat, sender):
        place = {"id": chat, "type": "private", "first_name": "Ada"}
        return {"message_id": next(self.numbers), "date": int(time.time()), "chat": place, "from": sender}

    def _update(self, **update):
        with self.news:
            self.updates.append({"update_id": next(self.numbers)} | update)
            self.news.notify_all()

    def _poll(self, offset, seconds):
        with self.news:
            self.updates = [update for update in self.updates if update["update_id"] >= offset]
            self.news.wait_for(lambda: self.updates, seconds)
            return list(self.updates)


def person(number):
    return {"id": number, "is_bot": False, "first_name": "Ada"}


def reply(bots, request):
    """Returns (status, headers, body), or None if the request is not for Telegram."""
    if request.host != HOST:
        return None
    for bot in bots:
        if request.path.startswith(f"/file/bot{bot.token}/"):
            bot.calls.append(("download", {}))
            return 200, {"content-type": "image/png"}, PHOTO
        if request.path.startswith(f"/bot{bot.token}/"):
            result = bot.call(request.path.rpartition("/")[2].lower(), fields_of(request))
            return 200, {"content-type": "application/json"}, json.dumps({"ok": True, "result": result}).encode()
    return 401, {"content-type": "application/json"}, b'{"ok":false,"error_code":401,"description":"Unauthorized"}'


def fields_of(request):
    """The query wins over the body, and of a field that is given twice the last."""
    kind = request.headers.get("content-type", "")
    if kind.startswith("multipart/"):
        whole = f"content-type: {kind}\r\n\r\n".encode() + request.body
        parts = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(whole).iter_parts()
        fields = {}
        for part in parts:
            name, content = part.get_param("name", header="content-disposition"), part.get_payload(decode=True)
            fields[name] = content if part.get_filename() else content.decode()
    elif "json" in kind:
        fields = json.loads(request.body or "{}")
    else:
        fields = dict(urllib.parse.parse_qsl(request.body.decode()))
    return fields | dict(urllib.parse.parse_qsl(request.target.partition("?")[2]))


class Detour(socketserver.ThreadingTCPServer):
    """An HTTPS proxy that leads to one port whatever it is asked, for programs that run outside the sandbox."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Tunnel)
        self.target = ("127.0.0.1", port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def handle_error(self, *_):
        pass

    def close(self):
        self.shutdown()
        self.server_close()


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        while self.rfile.readline().strip():
            pass
        with socket.create_connection(self.server.target) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (near := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[near].sendall(data)
