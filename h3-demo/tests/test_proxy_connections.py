"""The proxy's connections to an origin: who gets them, and when they end."""

import contextlib
import http.client
import re
import time
from pathlib import Path

import pytest

from clients import Http1, Http2
from origin import Origin
from program import TIMEOUT, eventually

TOO_LARGE = b"HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\n\r\nbig"


def log_in(client, user, scheme="NTLM", fields=None, **request):
    assert client.request("/account", fields, **request).status == 401
    for word in ["hello", user]:
        credentials = {**(fields or {}), "authorization": f"{scheme} {word}"}
        reply = client.request("/account", credentials, **request)
    return reply.body.decode()


def test_control_the_origin_takes_a_connection_for_its_user(origin):
    with contextlib.closing(http.client.HTTPConnection(origin.address)) as direct:
        for fields in [{"Authorization": "NTLM hello"}, {"Authorization": "NTLM alice"}, {}]:
            direct.request("GET", "/account", headers=fields)
            page = direct.getresponse().read()
    assert page == b"alice"


def test_a_connection_that_was_logged_in_serves_its_own_client_alone(proxy, connect, any_http):
    server = proxy()
    alice, bob, anonymous = (connect(any_http, server) for _ in range(3))
    assert log_in(alice, "alice") == "alice"
    assert anonymous.request("/account").status == 401
    assert log_in(bob, "bob", "Negotiate") == "bob"
    for _ in range(3):
        pages = [client.request("/account").body for client in [alice, anonymous, bob]]
        assert pages == [b"alice", b"Who are you?", b"bob"]


@pytest.mark.parametrize("scheme", ["NTLM", "negotiate", "Kerberos", "Other"])
def test_credentials_or_the_origins_word_reserve_a_connection(proxy, origin, connect, scheme):
    word = b"Persistent-Auth: true\r\n" * (scheme == "Other")
    origin.scripts["/login"] = [b"HTTP/1.1 204 OK\r\n%s\r\n" % word]
    server = proxy()
    alice, anonymous = connect(Http1, server), connect(Http1, server)
    anonymous.request("/", {"authorization": "Bearer a"})
    alice.request("/login", {"authorization": f"{scheme} a"})
    anonymous.request("/")
    alice.request("/")
    first, login, other, again = (request.connection for request in origin.seen)
    assert first == login == again != other


def test_a_login_survives_large_bodies_and_ends_with_its_client(proxy, origin, connect, any_http):
    server = proxy()
    alice = any_http(server.port, server.ca)
    assert log_in(alice, "alice", method="POST", body=bytes(200_000)) == "alice"
    assert alice.request("/account").body == b"alice"
    connection, start = origin.seen[-1].connection, time.monotonic()
    alice.close()
    eventually(lambda: connection in origin.closed_connections)
    assert time.monotonic() - start < 25, "it was closed only for being idle"


def test_the_users_behind_a_trusted_proxy_are_kept_apart(
    serve, config, certificates, origin, connect
):
    file = config(f"""
        trusted_proxies = ["127.0.0.1"]
        [[host]]
        names = ["*"]
        cert = "{certificates.cert}"
        key = "{certificates.key}"
        proxy = "{origin.url}"
    """)
    front = connect(Http2, serve("--config", file))
    alice, anonymous = ({"x-forwarded-for": f"192.0.2.{number}"} for number in [1, 2])
    assert log_in(front, "alice", fields=alice) == "alice"
    assert [front.request("/account", who).status for who in [anonymous, alice]] == [401, 200]


@pytest.mark.parametrize("is_tls", [False, True], ids=["http", "https"])
@pytest.mark.parametrize(
    "answer", [TOO_LARGE, b"HTTP/1.0 413 No\r\n\r\nbig"], ids=["length", "close"]
)
def test_an_early_refusal_is_never_lost(serve, certificates, connect, is_tls, answer):
    with Origin(tls=certificates if is_tls else None) as origin:
        origin.early_scripts["/"] = [answer, b""]
        server = serve("--proxy", origin.url, *["--proxy-ca", certificates.ca] * is_tls)
        for _ in range(25):
            reply = connect(Http1, server).request("/", method="PUT", body=bytes(4 << 20))
            assert (reply.status, reply.body, reply.is_whole) == (413, b"big", True)


def test_a_reset_during_an_upload_is_not_the_end_of_a_success(proxy, origin, connect):
    origin.early_scripts["/"] = [b"HTTP/1.0 200 OK\r\n\r\nhalf", 0.1, b""]
    assert not connect(Http1, proxy()).request("/", method="PUT", body=bytes(16 << 20)).is_whole


def test_an_early_refusal_reaches_a_client_that_is_still_sending(
    proxy, origin, connect, multiplexed
):
    origin.early_scripts["/"] = [TOO_LARGE, b""]
    client = connect(multiplexed, proxy())
    stream = client.begin("/", {"content-length": "1000000"}, "PUT", is_all=False)
    client.send(stream, bytes(30_000))
    reply = client.finish(stream)
    assert (reply.status, reply.body, reply.is_whole) == (413, b"big", True)


def test_a_refused_upload_does_not_wait_for_an_origin_that_reads_no_more(proxy, origin, connect):
    origin.early_scripts["/"] = [TOO_LARGE, 2.0 * TIMEOUT]
    server = proxy("--limit", f"origin_timeout={2 * TIMEOUT}s")
    reply = connect(Http1, server).request("/", method="PUT", body=bytes(32 << 20))
    assert (reply.status, reply.body, reply.headers["connection"]) == (413, b"big", "close")


def test_a_body_that_a_refusal_left_unread_spoils_no_other_request(proxy, origin, connect):
    origin.early_scripts["/full"] = [TOO_LARGE]
    server = proxy()
    assert connect(Http1, server).request("/full", method="POST", body=b"a=1").status == 413
    assert connect(Http1, server).request("/").status == 200


def test_ordinary_posts_share_connections_between_clients(proxy, origin, connect, any_http):
    server = proxy()
    for body in [b"a=1&b=%2F", b'{\n  "a": "b c",\n  "d": "https://e/f"\n}\n'] * 3:
        assert connect(any_http, server).request("/", method="POST", body=body).body == body
    assert len({request.connection for request in origin.seen}) < len(origin.seen)


def test_a_connection_is_not_used_past_the_origins_keep_alive_timeout(proxy, origin, connect):
    for path, seconds in [("/long", 100), ("/short", 1)]:
        origin.scripts[path] = [
            b"HTTP/1.1 204 OK\r\nKeep-Alive: max=9, timeout=%d\r\n\r\n" % seconds
        ]
    client = connect(Http1, proxy())
    client.request("/long")
    client.request("/short")
    assert origin.seen[0].connection == origin.seen[1].connection, "control"
    time.sleep(1)
    assert client.request("/only-first", method="POST", body=b"a").status == 200


def test_a_repeat_takes_a_new_connection(proxy, origin, connect):
    client = connect(Http2, proxy())
    streams = [client.begin("/wait") for _ in range(3)]
    eventually(lambda: len(origin.seen) == 3)
    origin.release.set()
    assert [client.finish(stream).status for stream in streams] == [200] * 3
    assert client.request("/only-first").status == 200


def test_https_origins_share_their_roots(serve, config, certificates, tmp_path):
    if not Path("/proc/self/io").exists():
        pytest.skip("needs Linux's count of the bytes that a process has read")
    roots = tmp_path / "roots.pem"
    roots.write_text(certificates.ca.read_text() + "\n" * 1_000_000)
    routes = (f'[[host.route]]\npath = "/{n}"\nproxy = "https://127.0.0.1:1"\n' for n in range(20))
    file = config('[[host]]\nnames = ["*"]\n' + "".join(routes))
    server = serve("--config", file, identity=None, env={"SSL_CERT_FILE": roots})
    read = re.search(r"rchar: (\d+)", Path(f"/proc/{server.pid}/io").read_text())
    assert 1_000_000 < int(read[1]) < 3_000_000
