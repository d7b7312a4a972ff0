"""Fixtures. Every server is on loopback, with its state in a temporary folder."""

import contextlib
import itertools
import os
import re
import shutil
import socket

import pytest

from program import HQRT, Certificates, Server, run


def pytest_sessionstart():
    if not HQRT.is_file():
        raise pytest.UsageError(f"{HQRT} does not exist; run `make test`, or set HQRT")


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates.issue(tmp_path_factory.mktemp("trusted"), "localhost", "127.0.0.1", "::1")


@pytest.fixture(scope="session")
def strangers(tmp_path_factory):
    """For the same names as `certificates`, under another CA."""
    return Certificates.issue(tmp_path_factory.mktemp("other"), "localhost", "127.0.0.1", "::1")


@pytest.fixture
def page():
    return "<h1>Hello from hqrt.</h1>\n"


@pytest.fixture
def root(tmp_path, page):
    folder = tmp_path / "root"
    folder.mkdir()
    (folder / "index.html").write_text(page)
    return folder


@pytest.fixture
def tickets(tmp_path):
    return tmp_path / "tickets"


@pytest.fixture
def serve(tmp_path, root, certificates):
    """Starts servers. With `identity=None` one makes its own certificate."""
    numbers = itertools.count()

    def start(*flags, identity=certificates, listen="127.0.0.1:0", state=None, env=None):
        name = f"server-{next(numbers)}"
        state = state or tmp_path / name
        server = Server(
            *("--listen", listen, "--root", root, "--state-dir", state),
            *(identity.flags if identity else []),
            *flags,
            ca=identity.ca if identity else state / "ca.pem",
            log=tmp_path / f"{name}.log",
            env=env,
        )
        running.callback(server.stop)
        return server

    with contextlib.ExitStack() as running:
        yield start


@pytest.fixture
def silent_address():
    """A UDP port that is taken and never answers."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{udp.getsockname()[1]}"


@pytest.fixture(scope="session")
def ipv6():
    try:
        with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as udp:
            udp.bind(("::1", 0))
    except OSError as error:
        pytest.skip(f"there is no IPv6 loopback: {error}")


@pytest.fixture(scope="session")
def openssl():
    """Runs $OPENSSL, or the one on the PATH."""
    program = shutil.which(os.environ.get("OPENSSL") or "openssl")
    version = program and re.match(r"OpenSSL (\d+)\.(\d+)", run(program, "version").stdout)
    if not version or (int(version[1]), int(version[2])) < (3, 5):
        pytest.skip("needs OpenSSL 3.5 or later, for ML-DSA; install it or micromamba")
    return lambda *arguments: run(program, *arguments)
