"""A server over its life: the TCP side, reloads, draining, logs, health and limits."""

import contextlib
import json
import socket
import ssl
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients import Http1, Http2, Http3
from program import TIMEOUT, Certificates, eventually, fetch, hqrt, plain_http

METRICS = ["--metrics", "127.0.0.1:0"]


@pytest.mark.parametrize("kind", [Http1, Http2])
def test_tcp_advertises_http3(serve, connect, kind):
    server = serve()
    client = connect(kind, server)
    for path in ["/", "/missing"]:
        assert client.request(path).headers["alt-svc"] == f'h3=":{server.port}"; ma=86400'


@pytest.mark.parametrize(
    ("offer", "is_classical"),
    [(["-groups", "X25519MLKEM768"], False), (["-groups", "X25519"], True), (["-tls1_2"], True)],
)
@pytest.mark.parametrize("policy", ["prefer", "require-pq"])
def test_tcp_has_the_same_policy(serve, openssl, policy, offer, is_classical):
    server = serve("--policy", policy, *METRICS)
    result = openssl("s_client", "-connect", server.address, "-CAfile", server.ca, *offer)
    is_refused = is_classical and policy == "require-pq"
    assert (result.returncode != 0) == is_refused, result.stderr
    if is_refused:
        assert "insufficient security" in result.stderr
        eventually(lambda: server.metric("hqrt_handshake_failures_total", reason="policy") == 1)


@pytest.mark.parametrize(
    "group",
    [
        "X25519MLKEM768",
        "SecP256r1MLKEM768",
        "SecP384r1MLKEM1024",
        "MLKEM512",
        "MLKEM768",
        "MLKEM1024",
    ],
)
def test_each_post_quantum_group_agrees_with_openssl(serve, openssl, group):
    server = serve("--groups", group, "--policy", "require-pq")
    client = ["s_client", "-connect", server.address, "-CAfile", server.ca, "-groups"]
    for transport in ([], ["-quic", "-alpn", "h3"]):
        result = openssl(*client, group, *transport)
        assert "New, TLSv1.3" in result.stdout, result.stderr
        assert "Verification: OK" in result.stdout, result.stderr
        # Over QUIC it does not print the group, but it has offered no other.
        assert transport or f"Negotiated TLS1.3 group: {group}\n" in result.stdout
        assert "New, TLSv1.3" not in openssl(*client, "X25519", *transport).stdout


def test_a_taken_tcp_port_is_a_warning_for_flags_and_an_error_for_a_file(serve, config, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        path = config(f'listen = "{address}"\n[[host]]\nnames = ["*"]\nroot = "root"')
        result = hqrt("serve", "--config", path, "--state-dir", tmp_path / "state")
        assert (result.returncode, f"TCP {address}" in result.stderr) == (1, True)
        server = serve(listen=address)
        assert server.fetch()["http_code"] == 200
        assert "serving HTTP/3 only" in server.stderr


@pytest.mark.parametrize(
    "hosts", [b"", b"Host: a\r\nHost: b\r\n", b"Host: me@a\r\n", b"Host: a:b\r\n"]
)
def test_a_request_needs_one_plain_host(serve, connect, hosts):
    assert connect(Http1, serve()).exchange(b"GET / HTTP/1.1\r\n" + hosts + b"\r\n").status == 400


def test_twenty_reloads_under_load_lose_no_request_and_no_ticket(
    serve, connect, config, origin, certificates, tickets
):
    def write(number):
        return config(f"""
            [[host]]
            names = ["*"]
            cert = "{certificates.cert}"
            key = "{certificates.key}"
            proxy = "{origin.url}"
            headers = {{ x-reload = "{number}" }}
        """)

    server, is_done = serve("--config", write(0)), threading.Event()
    server.fetch("--ssl-sessions", tickets)
    held = connect(Http3, server)
    long_request = held.begin("/wait")

    def on_one_connection(kind):
        client = connect(kind, server)
        return lambda: client.request("/", method="POST", body=b"ok").body == b"ok"

    def on_a_new_connection():
        with contextlib.closing(Http1(server.port, server.ca)) as client:
            return client.request("/").status == 200

    def with_early_data():
        report = server.fetch("--ssl-sessions", tickets)
        return (report["http_code"], report["early_data"]) == (200, "accepted")

    def repeat(attempt, outcomes):
        while not is_done.is_set():
            outcomes.append(attempt())

    attempts = [
        *map(on_one_connection, [Http1, Http2, Http3]),
        on_a_new_connection,
        with_early_data,
    ]
    outcomes = [[] for _ in attempts]
    with ThreadPoolExecutor(len(attempts)) as pool:
        running = pool.map(repeat, attempts, outcomes)
        try:
            for number in range(1, 21):
                write(number)
                assert server.reload().startswith("Reloaded")
                marks = [len(some) for some in outcomes]
                eventually(lambda marks=marks: all(map(lambda o, m: o[m:], outcomes, marks)))
        finally:
            is_done.set()
        list(running)
    assert all(map(all, outcomes))
    origin.release.set()
    assert held.finish(long_request).headers["x-reload"] == "0"
    assert held.request("/").headers["x-reload"] == "20"
    total = sum(map(len, outcomes)) + 3
    assert len(server.logged(total)) == len(origin.seen) == total


def test_a_reload_takes_a_new_certificate_and_a_bad_one_changes_nothing(serve, tmp_path, connect):
    identity = Certificates.issue(tmp_path / "tls", "localhost", "127.0.0.1")
    server = serve(*METRICS, identity=identity)
    old_ca = tmp_path / "old.pem"
    old_ca.write_text(identity.ca.read_text())
    identity.cert.write_text(identity.cert.read_text()[:200])
    assert f"{identity.cert} has a PEM block that is cut off" in server.reload()
    assert fetch(server.url, old_ca)["http_code"] == 200
    assert server.metric("hqrt_reloads_total", result="failed") == 1

    Certificates.issue(tmp_path / "tls", "--force", "localhost", "127.0.0.1")
    assert server.reload().startswith("Reloaded")
    assert (server.fetch()["exitcode"], fetch(server.url, old_ca)["exitcode"]) == (0, 60)
    assert connect(Http1, server).request("/").status == 200


@pytest.mark.parametrize(
    ("line", "problem"), [("oops", "hqrt.toml:1: "), ("tcp = false", "tcp needs a restart")]
)
def test_a_bad_file_keeps_what_was_running(serve, config, tmp_path, page, line, problem):
    host = '[[host]]\nnames = ["*"]\nroot = "{}"'
    server = serve("--config", config(host.format("root")), identity=None)
    config(line + "\n" + host.format(tmp_path))
    server.access_log.unlink()
    assert problem in server.reload()
    assert server.access_log.exists()
    assert server.fetch()["body"] == page


def test_a_reload_reopens_the_access_log(serve):
    server = serve()
    server.fetch(path="before")
    server.logged(1)
    server.access_log.rename(server.access_log.with_suffix(".1"))
    server.reload()
    server.fetch(path="after")
    assert [line["path"] for line in server.logged(1)] == ["/after"]


def health(server):
    try:
        with plain_http.open(server.monitoring_url + "healthz", timeout=TIMEOUT) as response:
            return response.status, json.load(response)["status"]
    except urllib.error.HTTPError as refusal:
        return refusal.code, json.load(refusal)["status"]


def test_sigterm_sends_goaway_and_lets_requests_finish(serve, connect, origin):
    server = serve("--proxy", origin.url, *METRICS, "--limit", "drain_timeout=50s")
    idle, *clients = (connect(kind, server) for kind in [Http1, Http2, Http3])
    idle.request("/")
    streams = [client.begin("/stream") for client in clients]
    eventually(lambda: len(origin.seen) == 3)
    assert health(server) == (200, "ok")
    server.begin_stop()
    for client in clients:
        client.until(lambda client=client: client.has_goaway)
    assert health(server) == (503, "draining")
    assert (server.fetch()["exitcode"], idle.socket.recv(1)) == (7, b"")

    origin.release.set()
    for client, stream in zip(clients, streams, strict=True):
        assert client.finish(stream).body == b"firstlast"
        client.until(lambda client=client: client.is_closed)
    assert server.wait() == 0
    assert [line["error"] for line in server.logged(3)] == [None] * 3
    assert "still open" not in server.stderr


def test_the_log_has_what_an_operator_expects_and_no_query(serve, connect, any_http, page):
    server = serve(*METRICS)
    agent = 'evil"\\ \u009b31m \u202e \u2028'
    headers = {"user-agent": agent, "referer": "https://a.test/b?token=secret"}
    connect(any_http, server).request("/index.html?token=secret", headers)
    [line], text = server.logged(1), server.access_log.read_text()
    expected = {
        "client_ip": "127.0.0.1",
        "host": "localhost",
        "protocol": any_http.protocol,
        "method": "GET",
        "path": "/index.html",
        "status": 200,
        "bytes": len(page),
        "handshake": "full",
        "early_data": "not-offered",
        "user_agent": agent,
        "referer": "https://a.test/b",
    }
    assert expected.items() <= line.items()
    assert (text.isascii(), "secret" in text) == (True, False)
    assert server.metric("hqrt_requests_total", protocol=any_http.protocol, status="200") == 1
    assert server.metric("hqrt_request_duration_seconds_count") == 1
    assert server.metric("hqrt_connections") == 1


def test_a_full_disk_costs_log_lines_and_nothing_else(serve):
    server = serve(*METRICS)
    server.access_log.unlink()
    server.access_log.symlink_to("/dev/full")
    server.reload()
    assert server.fetch()["http_code"] == 200
    eventually(lambda: server.metric("hqrt_access_log_lost_lines_total") == 1)
    server.wait_for("cannot write the access log")


def test_a_large_head_is_refused(serve, connect, any_http):
    server = serve("--limit", "header_size=4000")
    for size, status in [(3000, 200), (5000, 431)]:
        assert connect(any_http, server).request("/", {"x-big": "x" * size}).status == status


def test_connections_are_limited_on_each_transport(serve, connect):
    server = serve("--limit", "connections=1", *METRICS)
    held = [connect(kind, server) for kind in [Http2, Http3]]
    assert server.fetch()["exitcode"] == 7
    with pytest.raises((ssl.SSLError, ConnectionError)):
        connect(Http1, server)
    assert server.metric("hqrt_handshake_failures_total", reason="limit") >= 2
    assert [client.request("/").status for client in held] == [200, 200]


def test_silent_tcp_connections_are_evicted_for_an_honest_one(serve, connect):
    server = serve("--limit", "handshakes=4", "--limit", "handshake_timeout=10m", *METRICS)
    with contextlib.ExitStack() as silent:
        for _ in range(4):
            silent.enter_context(socket.create_connection(("127.0.0.1", server.port)))

        def attempt():
            with contextlib.suppress(ssl.SSLError, ConnectionError):
                return connect(Http1, server)

        assert eventually(attempt).request("/").status == 200
        assert server.metric("hqrt_handshake_failures_total", reason="evicted") == 1


LONG = [
    "--limit",
    "idle_timeout=10m",
    "--limit",
    "head_timeout=10m",
    "--limit",
    "write_timeout=10m",
]


def is_dropped(client):
    """The socket's own timeout fails the test if the server keeps the connection."""
    with contextlib.suppress(ssl.SSLError, ConnectionError):
        while client.socket.recv(1 << 16):
            pass
    return True


@pytest.mark.parametrize("kind", [Http1, Http2])
def test_slow_and_idle_tcp_clients_are_dropped(serve, connect, kind):
    slow = connect(kind, serve(*LONG, "--limit", "head_timeout=200ms"))
    slow.socket.sendall(b"GET / HT" if kind is Http1 else b"\0\0")
    idle = connect(kind, serve(*LONG, "--limit", "idle_timeout=200ms"))
    assert idle.request("/").status == 200
    assert is_dropped(slow)
    assert is_dropped(idle)


@pytest.mark.parametrize("kind", [Http1, Http2])
def test_a_tcp_client_that_reads_nothing_is_dropped_and_one_that_waits_is_not(
    serve, connect, origin, kind
):
    limits = ["--limit", "write_timeout=300ms", "--limit", "idle_timeout=300ms"]
    server = serve("--proxy", origin.url, *limits)
    waiting = connect(Http2, server)
    stream = waiting.begin("/stream")
    stalled = connect(kind, server)
    if kind is Http1:
        stalled.socket.sendall(b"GET /endless HTTP/1.1\r\nHost: localhost\r\n\r\n")
    else:
        stalled.begin("/endless")
    [line] = server.logged(1)
    assert (line["path"], line["error"]) == ("/endless", "the client left or stalled")
    origin.release.set()
    assert waiting.finish(stream).body == b"firstlast"


def test_many_workers_serve_many_clients(serve, connect):
    server = serve("--workers", "4")
    assert {connect(Http3, server).request("/").status for _ in range(16)} == {200}
