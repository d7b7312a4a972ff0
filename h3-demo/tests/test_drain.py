"""What a server that is stopping, or whose client is slow, must not lose."""

import contextlib
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients import Http1, Http2, Http3
from program import eventually, fetch
from relay import Relay


def test_an_http2_download_keeps_its_tail(serve, connect, root):
    (root / "file").write_bytes(bytes(4 << 20))
    server = serve("--limit", "drain_timeout=50s")
    client = connect(Http2, server)
    client.open_windows(1 << 20)
    stream = client.begin("/file")
    client.until(lambda: client.replies[stream].body)
    server.begin_stop()
    client.until(lambda: time.sleep(0.003) or client.replies[stream].is_over)
    assert len(client.replies[stream].body) == 4 << 20
    assert server.wait() == 0


def test_an_idle_http2_client_that_answers_nothing_does_not_hold_the_drain(serve, connect):
    server = serve("--limit", "drain_timeout=10m", "--limit", "idle_timeout=10m")
    connect(Http2, server).request("/")
    assert server.stop() == 0


def test_a_quic_handshake_in_progress_gets_its_answer(serve, page):
    server = serve("-v")
    with Relay(server.port, delay=0.15) as relay, ThreadPoolExecutor() as pool:
        report = pool.submit(fetch, relay.url, server.ca)
        server.wait_for("full handshake")
        server.begin_stop()
        assert report.result()["body"] == page
        assert server.wait() == 0


def test_what_outlasts_the_drain_is_closed_and_logged(serve, connect, origin):
    server = serve("--proxy", origin.url, "--limit", "drain_timeout=100ms")
    client = connect(Http3, server)
    client.begin("/wait")
    eventually(lambda: origin.seen)
    assert server.stop() == 0
    client.until(lambda: client.is_closed)
    assert client.quic.end.reason_phrase != "Idle timeout"
    assert server.logged(1)[0]["status"] == 499


def test_http3_outlives_its_idle_timeout_while_the_origin_thinks(serve, connect, origin):
    limits = ["--limit", "idle_timeout=1s", "--limit", "origin_timeout=3s"]
    assert connect(Http3, serve("--proxy", origin.url, *limits)).request("/wait").status == 504


def test_one_stalled_http2_stream_is_reset_and_the_others_go_on(serve, connect, origin):
    server = serve("--proxy", origin.url, "--limit", "write_timeout=500ms")
    client = connect(Http2, server)
    client.http.increment_flow_control_window(1 << 30)
    waiting, stalled = client.begin("/wait"), client.begin("/endless")
    client.starved.add(stalled)
    while not client.replies[stalled].is_over:
        assert client.request("/").status == 200
    origin.release.set()
    assert (client.replies[stalled].is_whole, client.finish(waiting).status) == (False, 200)


@pytest.mark.parametrize("size", range(200_000, 700_000, 100_000))
def test_an_http_1_0_body_that_a_timeout_cuts_never_ends_cleanly(serve, connect, origin, size):
    origin.pages["/chunks"] = "x" * size
    limits = ["--limit", "write_timeout=100ms", "--limit", "idle_timeout=100ms"]
    client = connect(Http1, serve("--proxy", origin.url, *limits))
    client.socket.sendall(b"GET /chunks HTTP/1.0\r\n\r\n")
    time.sleep(0.6)
    client.socket.suppress_ragged_eofs = False
    received = None
    with contextlib.suppress(ssl.SSLError, ConnectionError):
        received = client.socket.makefile("rb").read().partition(b"\r\n\r\n")[2]
    assert received is None or len(received) == size
