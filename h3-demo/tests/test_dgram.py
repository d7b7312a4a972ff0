"""`hqrt dgram`, on both transports."""

import base64
import contextlib
import itertools
import json
import resource
import socket
import subprocess
import threading
import time

import pytest

from aioquic_peer import loopback_socket, receive
from program import HQRT, TIMEOUT, Certificates, Server, eventually, hqrt
from relay import Relay, replay

PLAIN = ["--alpn", "hqrt-dgram"]


@pytest.fixture(params=["quic", "dtls"])
def transport(request):
    return request.param


@pytest.fixture
def serve(transport, certificates, tmp_path):
    def start(*flags, listen="127.0.0.1:0", name="server"):
        server = Server(
            *("--transport", transport, "--listen", listen, "--state-dir", tmp_path / name),
            *certificates.flags,
            *flags,
            command=["dgram", "serve"],
            ca=certificates.ca,
            log=tmp_path / f"{name}.log",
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
    """Answers in capitals; "slow" late, "large" at length and "quiet" never.

    Gives its address and what it got.
    """
    got, stopping, late = [], threading.Event(), []

    def run():
        while not stopping.is_set():
            if received := receive(udp):
                message, sender = received
                got.append(message.decode())
                if message == b"slow":
                    late.append((time.monotonic() + 2.5, sender))
                elif message != b"quiet":
                    udp.sendto(bytes(2000) if message == b"large" else message.upper(), sender)
            if late and late[0][0] < time.monotonic():
                udp.sendto(b"SLOW", late.pop(0)[1])

    with loopback_socket() as udp:
        thread = threading.Thread(target=run)
        thread.start()
        yield f"127.0.0.1:{udp.getsockname()[1]}", got
        stopping.set()
        thread.join()


def let_a_copy_win(relay, port, then=lambda: None):
    """The next first flight reaches `port` from another address before it goes on."""

    def copy(datagram, _):
        # The last client's close may still be on its way.
        if len(datagram) < 200:
            return
        relay.loses = lambda *_: False
        replay([datagram], port)
        then()

    relay.loses = copy


def test_a_resumed_connection_is_one_datagram_and_its_replay_is_not_forwarded(serve, send, service):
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


def test_early_data_outlives_a_clean_stop(serve, send):
    server = serve()
    send(server.port, "first")
    server.stop()
    serve(listen=server.address)
    assert send(server.port, "again")["early_data"] == "accepted"


def test_a_refused_message_is_sent_again_unless_told_not_to(serve, send, flags, service):
    server = serve("--forward", service[0])
    send(server.port, "first", "--retries", "0")
    server.stop()
    server = serve("--forward", service[0], listen=server.address, name="another")
    report = send(server.port, "again", "--retries", "0")
    assert (report["handshake"], report["early_data"], report["sends"]) == ("full", "refused", 2)
    server.stop()
    serve("--forward", service[0], listen=server.address, name="a third")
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
        return subprocess.run(command, input=message, capture_output=True, timeout=TIMEOUT).stdout

    assert output() == message
    assert base64.b64decode(json.loads(output("--json"))["reply_base64"]) == message


def test_silence(serve, send, flags, service):
    server = serve("--forward", service[0])
    assert send(server.port, "quiet", "--no-reply")["reply"] is None
    result = hqrt(*flags, "-m", "2.5", server.address, "quiet")
    assert result.returncode == 1
    assert result.stderr.endswith("no reply came within 2.5s; the message was delivered\n")
    assert service[1] == ["quiet"] * 2


def test_a_slow_service_gets_the_message_once(serve, send, service):
    report = send(serve("--forward", service[0]).port, "slow")
    assert (report["reply"], report["sends"] > 1, service[1]) == ("SLOW", True, ["slow"])


@pytest.mark.parametrize("more", [[], ["--no-reply"]], ids=["reply", "no-reply"])
def test_a_message_whose_copy_wins_is_delivered_once(serve, send, service, more):
    server = serve("--forward", service[0])
    with Relay(server.port, delay=0) as relay:
        send(relay.own_port, "first")
        let_a_copy_win(relay, server.port)
        report = send(relay.own_port, "pay", *more)
    assert (report["early_data"], report["reply"]) == ("refused", None if more else "PAY")
    send(server.port, "pay")
    assert service[1] == ["first", "pay", "pay"], "one for each run"


def test_a_message_whose_copy_wins_at_another_node_is_not_delivered_again(
    serve, send, flags, service, store, tmp_path
):
    hqrt("keys", "new", tmp_path / "keys")
    fleet = ["--ticket-keys", tmp_path / "keys", "--replay-store", store[1]]
    ours, other = (serve("--forward", service[0], *fleet, name=name) for name in "ab")
    with Relay(ours.port, delay=0) as relay:
        # A new store, or one that is slow for a moment, refuses early data.
        eventually(lambda: send(relay.own_port, "first")["early_data"] == "accepted")
        # A node acknowledges the copy before the store has answered.
        let_a_copy_win(relay, other.port, then=lambda: other.logged(1))
        result = hqrt(*flags, f"localhost:{relay.own_port}", "pay")
    assert (result.returncode, "another node may have" in result.stderr) == (1, True)
    assert eventually(lambda: service[1].count("pay")) == 1


def test_a_message_that_may_have_reached_the_last_process_is_not_delivered_again(
    serve, send, flags, service
):
    server = serve("--forward", service[0])

    def restart():
        eventually(lambda: "pay" in service[1])
        server.stop()
        serve("--forward", service[0], listen=server.address)

    with Relay(server.port, delay=0) as relay:
        send(relay.own_port, "first")
        let_a_copy_win(relay, server.port, restart)
        result = hqrt(*flags, f"localhost:{relay.own_port}", "pay")
    assert (result.returncode, "may have been delivered" in result.stderr) == (1, True)
    assert service[1] == ["first", "pay"]


@pytest.mark.parametrize("more", [[], ["--no-reply"]], ids=["reply", "no-reply"])
@pytest.mark.parametrize("is_message_lost", [True, False], ids=["message-lost", "answer-lost"])
def test_loss_is_survived(serve, send, service, more, is_message_lost):
    server, message, lost = serve("--forward", service[0]), "x" * 1300, []

    def loses(datagram, is_from_client):
        if is_message_lost:
            is_lost = is_from_client and len(datagram) > 1300 and not lost
        else:
            is_lost = not is_from_client and len(seen) == 1
        seen.extend([datagram] * (is_from_client and len(datagram) > 1300))
        lost.extend([datagram] * is_lost)
        return is_lost

    with Relay(server.port, delay=0) as relay:
        relay.loses, seen = loses, []
        report = send(relay.own_port, message, *more)
    assert (bool(lost), report["sends"] > 1) == (True, True)
    assert (report["reply"], service[1]) == (None if more else message.upper(), [message])


def test_a_message_that_is_always_lost_is_a_failure(serve, flags, service):
    with Relay(serve("--forward", service[0]).port, delay=0) as relay:
        relay.loses = lambda datagram, is_from_client: is_from_client and len(datagram) > 1300
        result = hqrt(*flags, "--no-reply", "-m", "1", f"localhost:{relay.own_port}", "x" * 1300)
    assert (result.returncode, service[1]) == (1, [])


@pytest.mark.parametrize("more", [[], ["--no-reply"]], ids=["reply", "no-reply"])
def test_the_answer_takes_one_round_trip(serve, send, service, more):
    server = serve("--forward", service[0])
    with Relay(server.port) as relay:
        send(relay.own_port, "first")
        # Nothing after the first datagram gets through.
        passed = itertools.count()
        relay.loses = lambda _, is_from_client: is_from_client and next(passed) > 0
        report = send(relay.own_port, "second", *more)
    assert (report["early_data"], report["sends"]) == ("accepted", 1)
    assert service[1] == ["first", "second"]


def test_a_reply_that_is_too_large_is_reported(serve, flags, service):
    result = hqrt(*flags, serve("--forward", service[0]).address, "large")
    assert (result.returncode, "delivered, but its reply was lost" in result.stderr) == (1, True)
    assert service[1] == ["large"]


def test_a_client_of_the_plain_protocol(serve, send, service):
    server = serve("--forward", service[0])
    reports = [send(server.port, text, *PLAIN) for text in ["one", "two"]]
    assert [report["reply"] for report in reports] == ["ONE", "TWO"]
    assert (reports[1]["early_data"], service[1]) == ("accepted", ["one", "two"])


def test_a_server_of_the_plain_protocol_gets_no_repeat_unless_asked(serve, send, flags, service):
    server = serve("--forward", service[0], *PLAIN)
    with Relay(server.port, delay=0) as relay:
        address = f"localhost:{relay.own_port}"
        assert send(relay.own_port, "first")["reply"] == "FIRST"
        assert send(relay.own_port, "early")["early_data"] == "accepted"
        assert "none was sent" in hqrt(*flags, "-m", "1.5", address, "quiet").stderr
        assert "does not confirm" in hqrt(*flags, "--no-reply", address, "quiet").stderr
        let_a_copy_win(relay, server.port)
        assert "may have delivered a copy" in hqrt(*flags, address, "once").stderr
        let_a_copy_win(relay, server.port)
        assert send(relay.own_port, "twice", "--retries", "0")["reply"] == "TWICE"
    assert service[1] == ["first", "early", "quiet", "quiet", "once", "twice", "twice"]


@pytest.mark.parametrize("message", ["small", "x" * 1300], ids=["early", "large"])
def test_a_ticket_from_a_server_that_has_changed_its_protocol(serve, send, service, message):
    server = serve("--forward", service[0], *PLAIN)
    send(server.port, "first")
    for protocol in [], PLAIN:
        server.stop()
        server = serve("--forward", service[0], *protocol, listen=server.address)
        assert send(server.port, message)["reply"] == message.upper()
    assert service[1] == ["first", message, message]


@pytest.mark.usefixtures("ipv6")
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit, which Linux has")
@pytest.mark.parametrize("protocol", [[], PLAIN], ids=["once", "plain"])
def test_one_address_cannot_take_all_the_sockets(serve, flags, service, protocol):
    server = serve("--forward", service[0], listen="[::]:0")
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (64, 64))
    command = [HQRT, *flags[:-2], *protocol, "-m", "60", f"127.0.0.1:{server.port}", "quiet"]
    with contextlib.ExitStack() as running:
        # One at a time, until one is turned away.
        for count in range(1, 65):
            sender = running.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            running.callback(sender.kill)
            eventually(lambda: len(service[1]) == count or sender.poll())  # noqa: B023
            if sender.poll():
                break
        assert 40 < len(service[1]) < 64
        assert hqrt(*flags, *protocol, f"[::1]:{server.port}", "other").stdout == "OTHER"


def test_failures_are_named(serve, flags, untrusted, silent_address, tmp_path):
    sensor = Certificates.issue(tmp_path / "sensor", "--client", "sensor")
    server = serve("--client-ca", sensor.ca)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as closed:
        closed.bind(("127.0.0.1", 0))
        closed.connect(("127.0.0.1", server.port))
        cases = [
            ([server.address], "requires a client certificate"),
            ([*untrusted.flags, server.address], "does not accept the certificate"),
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


@pytest.mark.parametrize("more", [[], ["--no-reply"]], ids=["reply", "no-reply"])
def test_a_service_that_is_down_is_reported(serve, flags, more):
    with loopback_socket() as closed:
        address = f"127.0.0.1:{closed.getsockname()[1]}"
    server = serve("--forward", address)
    result = hqrt(*flags, *more, f"localhost:{server.port}", "x")
    assert (result.returncode, "was not delivered" in result.stderr) == (1, True)
    message, reply = server.logged(2)
    assert (message["event"], message["error"], reply["event"]) == ("message", None, "reply")
    assert reply["error"].startswith("the service does not answer")
