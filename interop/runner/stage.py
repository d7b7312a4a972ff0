"""Plays one run, as the first process of its namespaces. When it ends, so does all that it started.

It reads a Plan from its input and prints an Outcome, both as JSON.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

from runner import cross_traffic, topology
from runner.isolation import Containers, SetupError
from runner.plan import Outcome, Plan
from runner.topology import Side

# A long header of an unknown version, which a server answers with Version Negotiation.
_PROBE = b"\xc0WAIT".ljust(1207, b"\0")

# All in seconds.
_TICK = 0.02
_TIME_TO_START = 20
_TIME_TO_STOP = 10
_TIME_FOR_LAST_PACKETS = 0.1
# Long enough for the server to forget the connection, which would otherwise absorb the copy, and
# short enough for the ticket's age to pass as fresh, so that only replay protection can refuse it.
_PAUSE_BEFORE_REPLAY = 3
_TIME_TO_ANSWER_REPLAY = 2


class _CutShort(Exception):
    pass


class _Stage:
    def __init__(self, plan: Plan) -> None:
        self.outcome = Outcome()
        self._plan = plan
        self._folder = Path(plan.folder)
        self._server: subprocess.Popen[bytes] | None = None
        self._link = subprocess.Popen(
            [*plan.link, "--captures", self._folder / "sim"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._link.stdout or self._link.stdout.readline() != b"ready\n":
            raise SetupError("the link did not start")
        self._containers = Containers(self._folder)

    def play(self) -> None:
        try:
            self._start_server()
            if self._plan.has_cross_traffic:
                cross_traffic.start(self._containers.in_network(Side.CLIENT))
            for number, requests in enumerate(self._plan.client_runs):
                if number > 0:
                    self._stop_server()
                    self._start_server()
                self._run_client(requests)
                if self.outcome.client_status != 0:
                    break
            if self._plan.has_replay and self.outcome.client_status == 0:
                self._replay()
        except _CutShort as reason:
            self.outcome.trouble = str(reason)
        # The link goes first, so that the captures hold nothing of the server's end.
        self._link.communicate()
        if self._link.returncode != 0:
            raise SetupError(f"the link ended with status {self._link.returncode}")
        self._stop_server()

    def _start(
        self, side: Side, command: list[str], environment: dict[str, str]
    ) -> subprocess.Popen[bytes]:
        # Its status would otherwise be 127, which means that the case is unsupported.
        if not os.access(command[0], os.X_OK):
            raise SetupError(f"{command[0]} does not exist, or is no program")
        with (self._folder / str(side) / "output.txt").open("ab") as output:
            return subprocess.Popen(
                [*self._containers.in_container(side), *command],
                env={"PATH": os.environ["PATH"], "HOME": "/scratch", "TMPDIR": "/scratch"}
                | {"ROLE": str(side), "SSLKEYLOGFILE": "/logs/keys.log", "QLOGDIR": "/logs/qlog/"}
                | environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _start_server(self) -> None:
        if not self._plan.server:
            return
        self._server = self._start(Side.SERVER, self._plan.server, self._plan.server_environment)
        deadline = time.monotonic() + _TIME_TO_START
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((topology.PROBE_ADDRESS, 0))
            probe.settimeout(_TICK)
            while time.monotonic() < deadline:
                self._watch_server()
                probe.sendto(_PROBE, (Side.SERVER.ipv4, topology.PORT))
                with contextlib.suppress(TimeoutError):
                    answer = probe.recv(2048)
                    if len(answer) >= 7 and answer[0] & 0x80 and answer[1:5] == bytes(4):
                        return
        raise _CutShort(f"the server sent no Version Negotiation within {_TIME_TO_START} s")

    def _watch_server(self) -> None:
        if self._server and self._server.poll() is not None:
            self.outcome.server_status = self._server.returncode
            raise _CutShort(f"the server ended by itself, with status {self._server.returncode}")

    def _stop_server(self) -> None:
        if self._server:
            _stop(self._server)
        self._server = None

    def _run_client(self, requests: str) -> None:
        environment = self._plan.client_environment | {"REQUESTS": requests}
        client = self._start(Side.CLIENT, self._plan.client, environment)
        deadline = time.monotonic() + self._plan.timeout
        try:
            while client.poll() is None:
                self._watch_server()
                if time.monotonic() > deadline:
                    raise _CutShort(f"the client had not finished after {self._plan.timeout:g} s")
                time.sleep(_TICK)
        finally:
            _stop(client)
        self.outcome.client_status = client.returncode
        time.sleep(_TIME_FOR_LAST_PACKETS)
        self._watch_server()

    def _replay(self) -> None:
        assert self._link.stdin
        time.sleep(_PAUSE_BEFORE_REPLAY)
        self._link.stdin.write(f"replay {topology.REPLAY_PORT}\n".encode())
        self._link.stdin.flush()
        time.sleep(_TIME_TO_ANSWER_REPLAY)
        self._watch_server()


def _stop(endpoint: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(endpoint.pid, signal.SIGTERM)
        endpoint.wait(_TIME_TO_STOP)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(endpoint.pid, signal.SIGKILL)
    endpoint.wait()


def main() -> None:
    try:
        stage = _Stage(Plan(**json.load(sys.stdin)))
        stage.play()
    except (SetupError, OSError) as error:
        sys.exit(str(error))
    print(json.dumps(asdict(stage.outcome)))


if __name__ == "__main__":
    main()
