"""The servers that a sandbox talks to. Each logs what reaches it."""

import http.server
import ssl
import subprocess
import threading
from dataclasses import dataclass

from machine import PROGRAMS, free_port, is_open, wait_for

HOSTS = [
    *("api.test", "docs.test", "evil.test", "git.test", "registry.test", "a.wild.test", "model.test"),
    *("api.anthropic.com", "platform.claude.com", "api.openai.com", "auth.openai.com", "chatgpt.com"),
    *(f"{name}.googleapis.com" for name in ("generativelanguage", "cloudcode-pa", "oauth2", "www")),
    *("models.opencode.ai", "github.com", "api.github.com", "api.telegram.org"),
]


def issue_certificates(folder):
    """Writes `authority.pem`, and `server.pem` with `server.key` for every test host."""

    def issue(name, *options):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-noenc"]
        command = ["openssl", "req", "-x509", "-subj", f"/CN=test {name}", *key, *files, *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        (folder / f"{name}.key").chmod(0o644)

    issue("authority", "-addext", "keyUsage=critical,keyCertSign")
    names = ",".join(f"DNS:{host}" for host in HOSTS)
    signed = ["-CA", "authority.pem", "-CAkey", "authority.key"]
    issue("server", *signed, "-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:false")


def server_context(certificates):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
    return context


@dataclass
class Request:
    method: str
    host: str
    target: str
    headers: dict
    body: bytes
    peer: int

    @property
    def path(self):
        return self.target.partition("?")[0]

    def __str__(self):
        return f"{self.method} {self.host}{self.target}"


class Exchange(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.exchange
        raise AttributeError(name)

    def log_message(self, *_):
        pass

    def chunks(self):
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def exchange(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        body = b"".join(self.chunks()) if "transfer-encoding" in headers else self.rfile.read(length)
        host = headers.get("host", "").partition(":")[0]
        request = Request(self.command, host, self.path, headers, body, self.client_address[1])
        self.server.log.append(request)
        status, extra, content = self.server.reply(request) or (200, {}, b"fine\n")
        whole = isinstance(content, bytes)
        self.send_response(status)
        framing = {"content-length": len(content)} if whole else {"transfer-encoding": "chunked"}
        for name, value in (framing | extra).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if whole:
            self.wfile.write(content)
            return
        for chunk in content:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")


class Server(http.server.ThreadingHTTPServer):
    """Set `reply` to a function from a request to (status, headers, bytes or an iterable of chunks), or to None."""

    request_queue_size = 128

    def __init__(self, certificates=None):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.port = self.server_port
        self.log = []
        self.reply = lambda request: None
        if certificates:
            wrap = server_context(certificates).wrap_socket
            self.socket = wrap(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def handle_error(self, *_):
        pass

    def heard(self):
        return [str(request) for request in self.log]

    def close(self):
        self.shutdown()
        self.server_close()


def start_nginx(machine, certificates, http2=True):
    """Serves `~/www` over HTTPS, and returns the port. `/protocol` names the version of HTTP in use."""
    port, folder = free_port(), machine.path("~/nginx")
    temporary = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"""
        daemon off; master_process off; pid {folder}/pid; events {{}}
        http {{
          {temporary} access_log off; keepalive_requests 1000000;
          server {{
            listen 127.0.0.1:{port} ssl; http2 {"on" if http2 else "off"}; root {machine.home}/www;
            ssl_certificate {certificates}/server.pem; ssl_certificate_key {certificates}/server.key;
            location = /protocol {{ return 200 "$server_protocol "; }}
          }}
        }}"""
    machine.popen([PROGRAMS / "nginx", "-e", "stderr", "-c", machine.put(folder / "nginx.conf", config)])
    wait_for(lambda: is_open(port))
    return port
