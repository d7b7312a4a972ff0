"""`hqrt-interop` and its entry script, on loopback with no container."""

import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from program import HQRT, TIMEOUT, Certificates, eventually, run

PROGRAM = Path(os.environ.get("HQRT_INTEROP") or HQRT.with_name("hqrt-interop")).resolve()
ENTRY = Path(__file__).parent / "endpoint" / "run_endpoint.sh"
FILES = {"empty": b"", "small": os.urandom(1000), "large": os.urandom(700_000)}


class Stage:
    def __init__(self, folder):
        self.folder = folder
        self.downloads = folder / "downloads"
        self.downloads.mkdir()
        (folder / "www").mkdir()
        for name, contents in FILES.items():
            (folder / "www" / name).write_bytes(contents)
        Certificates.issue(folder / "certs", "127.0.0.1").key.rename(folder / "certs/priv.key")
        for name in ("setup.sh", "wait-for-it.sh"):
            self.script(name, f'echo "{name} $*" >> "{folder}/calls"')
        self.env = {
            "WWW": folder / "www",
            "DOWNLOADS": self.downloads,
            "CERTS": folder / "certs",
            "ENDPOINT_ROOT": folder,
            "PATH": f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}",
        }
        self.server = None

    def script(self, name, line):
        (self.folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (self.folder / name).chmod(0o755)

    def calls(self):
        return [line.strip() for line in (self.folder / "calls").read_text().splitlines()]

    def serve(self, case, command=PROGRAM, **env):
        log = self.folder / "server.log"
        with log.open("w") as output:
            env = {**self.env, "ROLE": "server", "TESTCASE": case, "PORT": "0", **env}
            self.server = subprocess.Popen([command], env=env, stderr=output)
        self.port = int(
            eventually(lambda: re.search(r"listening on .*:(\d+)\n", log.read_text()))[1]
        )

    def fetch(self, case, *names, command=PROGRAM, **env):
        urls = " ".join(f"https://127.0.0.1:{self.port}/{name}" for name in names)
        role = {"ROLE": "client", "TESTCASE": case, "REQUESTS": urls}
        return run(command, env={**self.env, **role, **env})

    def downloaded(self):
        return {file.name: file.read_bytes() for file in self.downloads.iterdir()}


@pytest.fixture
def stage(tmp_path):
    stage = Stage(tmp_path)
    yield stage
    if stage.server:
        stage.server.kill()
        stage.server.wait()


@pytest.mark.parametrize(
    "case",
    [
        *("handshake", "transfer", "ecn", "chacha20", "retry", "resumption", "zerortt", "http3"),
        *("keyupdate", "multiconnect", "v2", "connectionmigration"),
    ],
)
def test_each_case_runs_with_other_paths_and_another_port(stage, case):
    stage.serve(case)
    result = stage.fetch(case, *FILES)
    assert result.returncode == 0, result.stderr
    assert stage.downloaded() == FILES


@pytest.mark.parametrize("case", ["transfer", "http3"])
def test_a_url_without_a_port_takes_port(stage, case):
    stage.serve(case)
    result = stage.fetch(case, REQUESTS="https://127.0.0.1/small", PORT=str(stage.port))
    assert (result.returncode, stage.downloaded()) == (0, {"small": FILES["small"]})


@pytest.mark.parametrize("role", ["client", "server", "neither"])
@pytest.mark.parametrize("command", [PROGRAM, ENTRY], ids=["program", "script"])
def test_an_unknown_case_gives_127_before_anything_else_is_read(stage, role, command):
    env = {**stage.env, "ROLE": role, "TESTCASE": "xkcdqa", "PORT": "x", "CERTS": "/nowhere"}
    assert run(command, env=env).returncode == 127
    assert command == PROGRAM or stage.calls() == ["setup.sh"]


def test_the_script_waits_only_as_a_client_and_lets_sigterm_through(stage):
    stage.serve("transfer", ENTRY)
    assert stage.fetch("transfer", "small", command=ENTRY).returncode == 0
    assert stage.calls() == ["setup.sh", "setup.sh", "wait-for-it.sh sim:57832 -s -t 30"]

    stage.script("wait-for-it.sh", "exit 124")
    late = stage.fetch("transfer", "large", command=ENTRY)
    assert (late.returncode, list(stage.downloaded())) == (1, ["small"])
    stage.server.send_signal(signal.SIGTERM)
    assert stage.server.wait(TIMEOUT) == 0


def test_the_simulators_probe_gets_version_negotiation(stage):
    stage.serve("transfer")
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.settimeout(TIMEOUT)
        probe.sendto(b"\xc0WAIT".ljust(1207, b"\0"), ("127.0.0.1", stage.port))
        assert probe.recv(1500)[1:11] == bytes(9) + b"\x01"


def test_logs_are_appended_and_whole_after_a_kill(stage):
    keys = stage.folder / "keys.log"
    keys.write_text("# earlier\n")
    stage.serve("transfer", SSLKEYLOGFILE=keys, QLOGDIR=stage.folder / "qlog")
    assert stage.fetch("transfer", "small").returncode == 0
    stage.server.kill()
    stage.server.wait()
    assert keys.read_text().startswith("# earlier\n")
    assert "\nSERVER_HANDSHAKE_TRAFFIC_SECRET " in keys.read_text()
    [qlog] = (stage.folder / "qlog").iterdir()
    assert "quic:packet_received" in qlog.read_text()


@pytest.mark.parametrize("case", ["transfer", "http3"])
@pytest.mark.parametrize("name", ["../certs/priv.key", "x/../../certs/priv.key", "missing"])
def test_only_files_under_www_are_served(stage, case, name):
    stage.serve(case)
    assert (stage.fetch(case, name).returncode, stage.downloaded()) == (1, {})
    assert stage.fetch(case, "small").returncode == 0


def test_the_server_is_verified_unless_a_flag_says_otherwise(stage, untrusted):
    stage.serve("handshake")
    refused = stage.fetch("handshake", "small", CERTS=untrusted.ca.parent)
    assert refused.returncode == 1
    assert "certificate is not accepted" in refused.stderr
    allowed = stage.fetch("handshake", "small", CERTS="/nowhere", CLIENT_PARAMS="--insecure")
    assert allowed.returncode == 0


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"ROLE": ""}, "ROLE"),
        ({"REQUESTS": " "}, "REQUESTS is empty"),
        ({"REQUESTS": "ftp://127.0.0.1/a"}, "not an https URL"),
        ({"REQUESTS": "https://127.0.0.1/"}, "names no file"),
        ({"REQUESTS": "https://127.0.0.1:1/a https://127.0.0.1:2/b"}, "one server"),
        ({"DOWNLOADS": "/nowhere"}, "set DOWNLOADS"),
        ({"CERTS": "/nowhere"}, "/nowhere/ca.pem"),
        ({"CLIENT_PARAMS": "--policy strict"}, "CLIENT_PARAMS"),
        ({"PORT": "70000"}, "PORT"),
        ({"ROLE": "server", "WWW": "/nowhere"}, "set WWW"),
        ({"ROLE": "server", "CERTS": "/nowhere"}, "/nowhere/cert.pem"),
    ],
)
def test_a_bad_setting_gives_1_and_one_line_that_names_it(stage, env, cause):
    stage.serve("transfer")
    result = stage.fetch("transfer", "small", **env)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert cause in result.stderr
