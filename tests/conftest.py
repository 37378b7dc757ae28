import os
import shutil
import socket

import pytest

from builder import Builder
from installing import add_frameworks, install_wheel
from machine import Machine, install_binary, scratch_folder
from team import Postgres
from team import Server as TeamServer
from terminal import Terminal
from web import HOSTS, Server, issue_certificates


def pytest_sessionstart():
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        pytest.exit("run these tests with scripts/test, which cuts them off from the network", 1)


@pytest.fixture(scope="session")
def common():
    """A folder that any user can read, with the binary and the test certificates."""
    folder = scratch_folder()
    install_binary(folder)
    issue_certificates(folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def bare_python(common):
    return os.environ.get("SCABBARD_TEST_PYTHON") or install_wheel(common / "bare")


@pytest.fixture(scope="session")
def python(common, bare_python):
    """An interpreter with the wheel and the agent frameworks."""
    return os.environ.get("SCABBARD_TEST_PYTHON") or add_frameworks(common / "frameworks", bare_python)


@pytest.fixture
def machine(common):
    machine = Machine(common / "bin/scabbard")
    yield machine
    machine.close()


@pytest.fixture
def builder(machine, bare_python):
    return Builder(machine, bare_python)


@pytest.fixture
def web(machine, common):
    """An HTTPS server that the machine's runs reach under every test host's name."""
    server = Server(common)
    machine.env["SSL_CERT_FILE"] = str(common / "authority.pem")
    machine.flags += [f"--resolve={host}=127.0.0.1:{server.port}" for host in HOSTS]
    yield server
    server.close()


@pytest.fixture
def local():
    """A plain HTTP server on the user's localhost."""
    server = Server()
    yield server
    server.close()


@pytest.fixture
def terminal(machine):
    terminal = Terminal(machine)
    yield terminal
    terminal.close()


@pytest.fixture
def other(common):
    """A second user's machine."""
    machine = Machine(common / "bin/scabbard")
    yield machine
    machine.close()


@pytest.fixture
def host(common):
    """The machine that the organisation's server and its database run on."""
    machine = Machine(common / "bin/scabbard")
    yield machine
    for log in machine.root.glob("*.log"):
        print(log.name, log.read_text()[-3000:])
    # PostgreSQL's children have sessions of their own, and end when they find it gone.
    machine.close()


@pytest.fixture
def server(host):
    return TeamServer(host, None, "--allow-private=127.0.0.1")


@pytest.fixture
def postgres(host):
    return Postgres(host)


@pytest.fixture(params=["sqlite", "postgres"])
def any_server(request, host):
    return TeamServer(host, request.getfixturevalue("postgres").url if request.param == "postgres" else None)
