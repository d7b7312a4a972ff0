"""`hqrt dgram`, on both transports."""

import base64
import contextlib
import json
import socket
import subprocess
import threading

import pytest

from aioquic_peer import loopback_socket, receive
from program import HQRT, PATIENCE, Certificates, Server, hqrt
from relay import Relay, replay


@pytest.fixture(params=["quic", "dtls"])
def transport(request):
    return request.param


@pytest.fixture
def serve(transport, certificates, tmp_path):
    def start(*flags, listen="127.0.0.1:0"):
        server = Server(
            *("--transport", transport, "--listen", listen, "--state-dir", tmp_path / "state"),
            *certificates.flags,
            *flags,
            command=["dgram", "serve"],
            ca=certificates.ca,
            log=tmp_path / "server.log",
        )
        running.callback(server.stop)
        return server

    with contextlib.ExitStack() as running:
        yield start


@pytest.fixture
def flags(transport, certificates, tickets):
    return [
        "dgram",
        "send",
        "--transport",
        transport,
        "--cacert",
        certificates.ca,
        "--ssl-sessions",
        tickets,
    ]


@pytest.fixture
def send(flags):
    def report(port, message, *more):
        result = hqrt(*flags, "--json", *more, f"localhost:{port}", message)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return report


@pytest.fixture
def service():
    """Answers in capitals, unless the message is "quiet". Gives its address and what it got."""
    got, stopping = [], threading.Event()

    def run():
        while not stopping.is_set():
            if received := receive(udp):
                got.append(received[0].decode())
                if received[0] != b"quiet":
                    udp.sendto(received[0].upper(), received[1])

    with loopback_socket() as udp:
        thread = threading.Thread(target=run)
        thread.start()
        yield f"127.0.0.1:{udp.getsockname()[1]}", got
        stopping.set()
        thread.join()


def test_a_return_visit_is_one_datagram_and_its_replay_is_not_forwarded(serve, send, service):
    server = serve("--forward", service[0])
    with Relay(server.port) as relay:
        first, second = (send(relay.own_port, text, "--retries", "0") for text in ["one", "two"])
        assert len(relay.last_flight()) == 1
    assert (first["reply"], first["handshake"], first["hqrt"]) == ("ONE", "full", "kem")
    assert (second["reply"], second["early_data"], second["ticket_origin"]) == (
        "TWO",
        "accepted",
        "hqrt",
    )
    replay(relay.last_flight(), server.port)
    lines = [(line["event"], line["early"]) for line in server.logged(3)]
    assert lines == [("message", False), ("message", True), ("replay", False)]
    assert service[1] == ["one", "two"]


@pytest.mark.parametrize(
    ("more", "forwarded"), [([], ["first", "pay"]), (["--confirm"], ["first"])]
)
def test_confirm_keeps_a_stolen_flight_from_the_service(
    serve, send, flags, service, more, forwarded
):
    server = serve("--forward", service[0], *more)
    with Relay(server.port, delay=0) as relay:
        send(relay.own_port, "first", "--retries", "0")
        relay.is_open = False
        assert hqrt(*flags, "-m", "0.3", f"localhost:{relay.own_port}", "pay").returncode == 1
    replay(relay.last_flight(), server.port)
    send(server.port, "last", "--retries", "0")
    assert service[1] == [*forwarded, "last"]


def test_a_refused_message_is_sent_again_unless_told_not_to(serve, send, flags, service):
    server = serve("--forward", service[0])
    send(server.port, "first", "--retries", "0")
    server.stop()
    server = serve("--forward", service[0], listen=server.address)
    report = send(server.port, "again", "--retries", "0")
    assert (report["handshake"], report["early_data"], report["sends"]) == ("resumed", "refused", 2)
    server.stop()
    serve("--forward", service[0], listen=server.address)
    result = hqrt(*flags, "--no-resend", f"localhost:{server.port}", "never")
    assert (result.returncode, "refused the early message" in result.stderr) == (1, True)
    assert service[1] == ["first", "again"]


def test_sizes(serve, send, flags):
    server = serve()
    for size in [1000, 1360, 1360]:
        assert send(server.port, "x" * size)["reply"] == "x" * size
    result = hqrt(*flags, server.address, "x" * 1440)
    [line] = result.stderr.splitlines()
    assert (result.returncode, "has 1440 bytes, and the limit is 14" in line) == (1, True)


def test_binary_messages_cross_whole(serve, flags):
    server, message = serve(), bytes(range(256))

    def output(*more):
        command = [HQRT, *flags, *more, server.address, "-"]
        return subprocess.run(command, input=message, capture_output=True, timeout=PATIENCE).stdout

    assert output() == message
    assert base64.b64decode(json.loads(output("--json"))["reply_base64"]) == message


def test_silence(serve, send, flags, service):
    server = serve("--forward", service[0])
    assert send(server.port, "quiet", "--no-reply")["reply"] is None
    server.logged(1)
    result = hqrt(*flags, "--retries", "1", "-m", "4", server.address, "quiet")
    assert (result.returncode, "no reply came within 4s" in result.stderr) == (1, True)
    assert service[1] == ["quiet"] * 3


def test_failures_are_named(serve, flags, strangers, silent_address, tmp_path):
    sensor = Certificates.issue(tmp_path / "sensor", "--client", "sensor")
    server = serve("--client-ca", sensor.ca)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as closed:
        closed.bind(("127.0.0.1", 0))
        closed.connect(("127.0.0.1", server.port))
        cases = [
            ([server.address], "requires a client certificate"),
            ([*strangers.flags, server.address], "does not accept the certificate"),
            ([f"127.0.0.1:{closed.getsockname()[1]}"], "refused"),
            (["-m", "0.2", silent_address], "check the address and --transport"),
        ]
        for arguments, problem in cases:
            result = hqrt(*flags, *arguments, "hello")
            assert (result.returncode, problem in result.stderr) == (1, True), result.stderr
    assert hqrt(*flags, *sensor.flags, server.address, "hello").stdout == "hello"
    assert server.logged(1)[0]["client_certificate"] == "sensor"
    assert server.reload().startswith("Reloaded")
    assert server.stop() == 0


def test_a_service_that_is_down_is_logged(serve, flags):
    with loopback_socket() as closed:
        address = f"127.0.0.1:{closed.getsockname()[1]}"
    server = serve("--forward", address)
    result = hqrt(*flags, "--retries", "0", "-m", "2", f"localhost:{server.port}", "x")
    assert result.returncode == 1
    message, reply = server.logged(2)
    assert (message["event"], message["error"], reply["event"]) == ("message", None, "reply")
    assert reply["error"].startswith("the service does not answer")
