"""Keeps a run and a gateway busy, and fails if their memory, descriptors or threads keep growing."""

import argparse
import contextlib
import re
import shutil
import statistics
import sys
import time
from pathlib import Path

import calls
from machine import TOKEN, Machine, install_binary, scratch_folder
from web import Server, issue_certificates

# The load rests this many times as long as it works.
REST = 3
# What the last third may exceed the middle one by. The first third fills the caches.
ALLOWANCE = {"resident KiB": 512, "anonymous KiB": 512, "descriptors": 0, "threads": 1}
GATEWAY_CALLS = 100
# Each line of input starts a round, in which every path, value and command is new.
AGENT = """
import http.client, json, os, ssl, subprocess, sys
context, done = ssl.create_default_context(), dict.fromkeys(["requests", "calls", "hooks", "files"], 0)
def request(link, method, path, expected, body=None):
    headers = {"authorization": "Bearer " + os.environ["KEY"]} if link.host == "api.test" else {}
    link.request(method, path, body, headers)
    response = link.getresponse()
    text = response.read()
    assert response.status == expected, text
    done["requests"] += 1
def ask(method, **params):
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=tools.stdin, flush=True)
    return tools.stdout.readline()
def report(event, **fields):
    text = json.dumps(dict(fields, hook_event_name=event, session_id=f"session-{turn // 100}", cwd=os.getcwd()))
    hook = subprocess.run(["scabbard", "hook", "claude"], input=text, text=True, capture_output=True)
    assert hook.returncode == 0 and "deny" not in hook.stdout, hook
    done["hooks"] += 1
tools = None
for turn, _ in enumerate(sys.stdin):
    api, docs = (http.client.HTTPSConnection(host, context=context) for host in ("api.test", "docs.test"))
    for number in range(5):
        request(docs, "GET", f"/{turn}/{number}", 200)
        request(api, "POST", f"/granted/{turn}-{number}", 200, os.urandom(2000))
    request(api, "DELETE", f"/refused/{turn}", 403)
    api.close(), docs.close()
    if turn % 200 == 0:
        if tools:
            tools.communicate()
        tools = subprocess.Popen(["scabbard", "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        ask("initialize", protocolVersion="2025-11-25", capabilities={})
    for number in range(100):
        key = f"key-{turn:030}-{number:030}"
        assert key in ask("tools/call", name="echo", arguments={"key": key})
        done["calls"] += 1
    call = {"tool_name": "Bash", "tool_use_id": str(turn), "tool_input": {"command": f"make part-{turn} | tail"}}
    report("PreToolUse", **call)
    os.makedirs(f"made/{turn}")
    for path in (f"made/{turn}/new", f"made/kept-{turn % 50}"):
        with open(path, "wb") as file:
            file.write(os.urandom(5000))
    if turn >= 20:
        os.remove(f"made/{turn - 20}/new"), os.rmdir(f"made/{turn - 20}")
    done["files"] += 2 + (turn >= 20)
    report("PostToolUse", tool_response="", **call)
    print(json.dumps(done), flush=True)
"""

Sample = dict[str, int]


def sample(process: int) -> Sample:
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{process}/status").read_text()))
    descriptors = len(list(Path(f"/proc/{process}/fd").iterdir()))
    sizes = (int(status["VmRSS"]), int(status["RssAnon"]), descriptors, int(status["Threads"]))
    return dict(zip(ALLOWANCE, sizes, strict=True))


def load(machine: Machine, web: Server, seconds: float) -> dict[str, list[Sample]]:
    """Samples each process after each round."""
    gateway = calls.Client(machine, through_gateway=True)
    machine.put("server/echo.py", calls.SERVER)
    machine.put("tools.toml", '[servers.echo]\ncommand = ["python3", "server/echo.py"]\nmanifest = "echo.json"\n')
    flags = ["--config=tools.toml", "--secret=KEY@api.test", "--grant=POST api.test/granted/*"]
    for host in ("api.test", "docs.test"):
        flags += [f"--allow={host}", f"--resolve={host}=127.0.0.1:{web.port}"]
    errors = machine.root / "errors"
    with errors.open("w") as file:
        command = [machine.binary, "run", *flags, "--", "python3", "-c", AGENT]
        run = machine.popen(command, env={"KEY": TOKEN}, stderr=file)
    samples: dict[str, list[Sample]] = {"supervisor": [], "gateway": []}
    end, done = time.monotonic() + seconds, ""
    while (began := time.monotonic()) < end or len(samples["gateway"]) < 3:
        print(file=run.stdin, flush=True)
        if not (done := run.stdout.readline()):
            sys.exit(f"the run ended early:\n{errors.read_text()[-3000:]}")
        for _ in range(GATEWAY_CALLS):
            gateway.call()
        web.log.clear()
        time.sleep(REST * (time.monotonic() - began))
        samples["supervisor"].append(sample(run.pid))
        samples["gateway"].append(sample(gateway.process.pid))
    if machine.finish(run).returncode or machine.finish(gateway.process).returncode:
        sys.exit(f"a run failed at its end:\n{errors.read_text()[-3000:]}")
    machine.do("verify")
    print(f"the run: {done.strip()}; the gateway: {gateway.count} calls")
    return samples


def growths(samples: dict[str, list[Sample]]) -> int:
    """Prints the median of each third, and counts the sizes that grew."""
    count = 0
    for process, series in samples.items():
        third = len(series) // 3
        parts = series[:third], series[third:-third], series[-third:]
        for size, allowance in ALLOWANCE.items():
            first, middle, last = (statistics.median_low(each[size] for each in part) for part in parts)
            count += (grows := last > middle + allowance)
            print(f"{process:11}{size:14}{first:7}{middle:7}{last:7}  {'GROWS' if grows else 'flat'}")
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    minutes = parser.parse_args().minutes
    common = scratch_folder()
    issue_certificates(common)
    try:
        with contextlib.closing(Server(common)) as web, contextlib.closing(Machine(install_binary(common))) as machine:
            machine.env["SSL_CERT_FILE"] = str(common / "authority.pem")
            return min(growths(load(machine, web, minutes * 60)), 1)
    finally:
        shutil.rmtree(common)


if __name__ == "__main__":
    sys.exit(main())
