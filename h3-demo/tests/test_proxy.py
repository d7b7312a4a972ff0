"""`hqrt serve --proxy`, apart from early data."""

import functools
import random
import socket
import time

import pytest

from clients import Http1, Http2, Http3
from origin import Origin
from program import eventually


def test_requests_cross_whole_on_one_pooled_connection(proxy, origin, connect, any_http):
    client, data = connect(any_http, proxy()), random.Random(1).randbytes(300_000)
    assert client.request("/a%20b//c?d=%2F&e").status == 200
    assert client.request("/echo", method="PUT", body=data).body == data
    assert client.request("/search", body=b"query").body == b"query"
    assert client.request("/thing", method="DELETE").status == 200
    get, *_, delete = origin.seen
    assert get.path == "/a%20b//c?d=%2F&e"
    for bodiless in [get, delete]:
        assert not {"transfer-encoding", "content-length"} & {*bodiless.headers}
    assert len({request.connection for request in origin.seen}) < len(origin.seen)


def test_forwarding_headers_are_ours_alone(proxy, origin, connect, any_http):
    client = connect(any_http, proxy())
    lies = ["x-forwarded-for", "x_forwarded_for", "x-forwarded-host", "x-forwarded-port"]
    lies += ["x-forwarded-proto", "forwarded", "x-real-ip", "client-cert", "proxy"]
    client.request("/", {**dict.fromkeys(lies, "lie"), "x-other": "kept"})
    assert origin.seen[0].headers == {
        "host": client.authority,
        "x-other": "kept",
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-host": client.authority,
        "x-forwarded-proto": "https",
        "forwarded": f'for=127.0.0.1;host="{client.authority}";proto=https',
        "via": f"{any_http.protocol.removeprefix('HTTP/')} hqrt",
    }


def test_hop_by_hop_headers_stay_on_their_hop(proxy, origin, connect):
    server = proxy()
    hops = {"x-hop": "1", "keep-alive": "1", "upgrade": "h2c", "proxy-authorization": "x"}
    named = {"connection": "upgrade, x-hop, x-forwarded-for, host"}
    reply = connect(Http1, server).request("/hop-by-hop", {**named, **hops})
    seen = origin.seen[0].headers
    assert not {*hops, *named} & {*seen}
    assert {"x-forwarded-for", "host"} <= {*seen}
    assert not {"x-hop", "keep-alive"} & {*reply.headers}
    assert reply.headers["set-cookie"] == "a=1\nb=2"
    assert reply.headers["alt-svc"].startswith(f'h3=":{server.port}"')


def test_cookies_are_joined_and_trailers_cross(proxy, origin, connect, multiplexed):
    client = connect(multiplexed, proxy())
    head = {"cookie": "a=1\nb=2", "te": "trailers", "trailer": "x-check, x-forwarded-for"}
    stream = client.begin("/trailers", head, "POST", is_all=False)
    client.send(stream, b"data")
    client.send_fields(stream, {"x-check": "7", "x-forwarded-for": "lie"}, is_last=True)
    reply, [seen] = client.finish(stream), origin.seen
    assert (reply.body, reply.trailers, reply.is_whole) == (b"whole", {"x-sum": "42"}, True)
    assert (seen.body, seen.trailers) == (b"data", ["x-check: 7"])
    assert (seen.headers["cookie"], seen.headers["te"]) == ("a=1; b=2", "trailers")


def test_trailers_reach_an_http1_client_that_asks(proxy, connect):
    client = connect(Http1, proxy())
    client.socket.sendall(
        b"GET /trailers HTTP/1.1\r\nHost: localhost\r\nTE: trailers\r\nConnection: close\r\n\r\n"
    )
    assert client.socket.makefile("rb").read().endswith(b"0\r\nX-Sum: 42\r\n\r\n")


def test_both_directions_stream(proxy, origin, connect, multiplexed):
    client = connect(multiplexed, proxy())
    stream = client.begin("/stream", method="POST", is_all=False)
    client.send(stream, b"early part")
    eventually(lambda: origin.seen and origin.seen[0].body == b"early part")
    client.send(stream, b"", is_last=True)
    client.until(lambda: client.replies[stream].body == b"first")
    origin.release.set()
    assert client.finish(stream).body == b"firstlast"


def test_a_client_that_does_not_read_holds_the_origin_back(proxy, origin, connect):
    client = connect(Http1, proxy())
    client.socket.sendall(b"GET /endless HTTP/1.1\r\nHost: localhost\r\n\r\n")
    before = 0
    while (poured := eventually(lambda: origin.bytes_poured)) != before:
        before = poured
        time.sleep(0.5)
    assert poured < 64 << 20


@pytest.mark.parametrize(
    ("path", "is_whole"),
    [
        ("/cut-length", False),
        ("/cut-chunks", False),
        ("/until-close", True),
        ("/both-lengths", True),
    ],
)
def test_a_response_that_was_cut_off_never_looks_whole(proxy, connect, any_http, path, is_whole):
    server = proxy()
    reply = connect(any_http, server).request(path)
    assert reply.is_whole == is_whole
    assert not is_whole or reply.body == b"whole"
    assert (server.logged(1)[0]["error"] is None) == is_whole


@pytest.mark.parametrize(("path", "is_whole"), [("/cut-chunks", False), ("/until-close", True)])
def test_not_even_in_http_1_0(proxy, connect, path, is_whole):
    client = connect(Http1, proxy())
    client.socket.suppress_ragged_eofs = False
    assert client.exchange(f"GET {path} HTTP/1.0\r\n\r\n".encode()).is_whole == is_whole


def test_a_request_that_was_cut_off_never_looks_whole(proxy, origin, connect, multiplexed):
    server = proxy()
    client = connect(multiplexed, server)
    stream = client.begin("/", method="POST", is_all=False)
    client.send(stream, b"half")
    eventually(lambda: origin.seen and origin.seen[0].body == b"half")
    client.abandon(stream)
    assert server.logged(1)[0]["error"]
    assert client.request("/", method="POST", body=b"whole").status == 200
    assert [request.is_complete for request in origin.seen] == [False, True]


def test_two_lengths_smuggle_nothing(proxy, origin, connect):
    hidden = b"GET /hidden HTTP/1.1\r\nHost: localhost\r\n\r\n"
    head = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\nTransfer-Encoding: "
    body = b"\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(hidden), hidden)
    server = proxy()
    assert connect(Http1, server).exchange(head + b"gzip, chunked" + body).status == 501
    assert connect(Http1, server).exchange(head + b"chunked" + body).body == hidden
    [seen] = origin.seen
    assert "content-length" not in seen.headers


@pytest.mark.parametrize("path", ["/garbage", "/hang-up", "/unknown-coding", "/switch"])
def test_a_bad_answer_is_502(proxy, origin, path):
    server = proxy()
    assert server.fetch(path=path[1:])["http_code"] == 502
    assert origin.url in server.logged(1)[0]["error"]
    assert len(origin.seen) == 1


def test_a_closed_port_is_502_and_is_reported_once(serve):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = serve("--proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert [server.fetch()["http_code"] for _ in range(2)] == [502, 502]
    assert server.stderr.count("cannot reach the origin") == 1
    assert "refused" in server.logged(1)[0]["error"]


def test_a_silent_origin_is_504_and_a_stalled_body_is_cut(proxy):
    server = proxy("--limit", "origin_timeout=300ms")
    assert server.fetch(path="wait")["http_code"] == 504
    assert server.fetch(path="stream")["exitcode"] == 18


def test_an_origin_that_never_shakes_hands_is_504(serve):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}"
        server = serve("--proxy", url, "--limit", "origin_connect_timeout=200ms")
        assert server.fetch()["http_code"] == 504


def test_a_slow_upload_is_not_the_origins_fault(proxy, connect):
    client = connect(Http2, proxy("--limit", "origin_timeout=1s", "--limit", "body_timeout=3s"))
    slow, stalled = (client.begin("/", method="POST", is_all=False) for _ in range(2))
    time.sleep(1.5)
    client.send(slow, b"late", is_last=True)
    assert (client.finish(slow).status, client.finish(stalled).status) == (200, 408)


def test_an_upload_that_trickles_is_408(proxy, connect):
    client = connect(Http2, proxy("--limit", "body_timeout=1s"))
    trickle, steady = (client.begin("/", method="POST", is_all=False) for _ in range(2))
    for _ in range(15):
        client.send(trickle, b"a")
        client.send(steady, bytes(300))
        time.sleep(0.1)
    for stream in [trickle, steady]:
        client.send(stream, b"", is_last=True)
    assert (client.finish(trickle).status, client.finish(steady).status) == (408, 200)


def test_one_address_cannot_keep_origin_requests_from_another(proxy, origin, connect, monkeypatch):
    server = proxy("--limit", "origin_requests=4")
    greedy = connect(Http2, server)
    for _ in range(4):
        greedy.begin("/wait")
    eventually(lambda: len(origin.seen) == 4)
    assert connect(Http1, server).request("/").status == 503
    dial = functools.partial(socket.create_connection, source_address=("127.0.0.2", 0))
    monkeypatch.setattr(socket, "create_connection", dial)
    assert connect(Http1, server).request("/").status == 200


def test_limits_on_bodies_and_on_requests_in_progress(proxy, origin, connect):
    server = proxy("--limit", "body_size=10", "--limit", "origin_requests=1")
    client = connect(Http3, server)
    assert client.request("/", method="POST", body=bytes(10)).status == 200
    assert client.request("/", method="POST", body=bytes(11)).status == 413
    assert server.fetch("-d", "x" * 11)["http_code"] == 413
    waiting = client.begin("/wait")
    eventually(lambda: origin.seen[-1].path == "/wait")
    assert client.request("/").status == 503
    origin.release.set()
    assert client.finish(waiting).status == 200


@pytest.mark.parametrize(("method", "status", "attempts"), [("GET", 200, 2), ("POST", 502, 1)])
def test_only_a_safe_request_is_repeated_when_a_pooled_connection_dies(
    proxy, origin, connect, method, status, attempts
):
    client = connect(Http1, proxy("--workers", "1"))
    client.request("/")
    assert client.request("/only-first", method=method).status == status
    assert len(origin.seen) == 1 + attempts


def test_https_origins_are_verified(serve, certificates, untrusted):
    with Origin(tls=untrusted) as origin:
        trusting = serve("--proxy", origin.url + "/base/", "--proxy-ca", untrusted.ca)
        assert trusting.fetch("-d", "hello", path="a")["body"] == "hello"
        assert (origin.seen[0].path, origin.seen[0].headers["host"]) == ("/base/a", origin.address)
        # Python closes without TLS's close_notify, so anyone could have cut this body short.
        cut = serve("--proxy", origin.url, env={"SSL_CERT_FILE": untrusted.ca})
        assert (cut.fetch()["exitcode"], cut.fetch(path="until-close")["exitcode"] != 0) == (
            0,
            True,
        )

        doubting = serve("--proxy", origin.url, "--proxy-ca", certificates.ca)
        assert doubting.fetch()["http_code"] == 502
        assert "certificate is not accepted" in doubting.logged(1)[0]["error"]


def test_websockets_are_tunnelled(proxy, connect):
    client = connect(Http1, proxy("--limit", "idle_timeout=200ms", "--limit", "unused_timeout=3s"))
    reply = client.request("/websocket", {"connection": "Upgrade", "upgrade": "websocket"})
    assert (reply.status, reply.headers["upgrade"]) == (101, "websocket")
    time.sleep(0.5)
    client.socket.sendall(b"ping")
    assert client.socket.recv(4) == b"ping"
    assert client.socket.recv(1) == b"", "silence ends it"


def test_a_body_longer_than_it_said_never_looks_whole(proxy, origin, connect):
    client = connect(Http3, proxy())
    stream = client.begin("/", {"content-length": "4\n4"}, "POST", is_all=False)
    client.send(stream, b"1234")
    eventually(lambda: origin.seen)
    client.send(stream, b"more", is_last=True)
    assert client.finish(stream).status != 200
    assert (origin.seen[0].headers["content-length"], origin.seen[0].is_complete) == ("4", False)


def test_garbage_on_a_pooled_connection_is_not_tried_again(proxy, origin, connect):
    client = connect(Http1, proxy("--workers", "1"))
    assert [client.request(path).status for path in ["/", "/garbage"]] == [200, 502]
    assert len(origin.seen) == 2
