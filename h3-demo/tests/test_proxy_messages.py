"""What clients and origins send through other proxies arrives through ours as well."""

import pytest

from clients import Http1, Http2, Http3
from origin import Origin

OK = b"HTTP/1.1 200 OK\r\n"
HI = OK + b"Content-Length: 2\r\n\r\nhi"
PROCESSING = b"HTTP/1.1 102 Processing\r\n\r\n"
HINTS = b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\nConnection: x\r\n\r\n"

TARGETS = ['/?q={"a":1}', "/?size<5", "/a<b>`c`/\"?d>`e`&f=%22'|\\^", "/é?é<", "/é?é", "/a?"]


def as_sent(path):
    return path.encode("latin-1").decode(errors="surrogateescape")


def test_targets_arrive_byte_for_byte(proxy, origin, connect, any_http):
    # In HTTP/2 a target must be UTF-8.
    targets = TARGETS + ["/\udce9?\udce9"] * (any_http is not Http2)
    client = connect(any_http, proxy())
    assert [client.request(target).status for target in targets] == [200] * len(targets)
    assert [as_sent(request.path) for request in origin.seen] == targets


def test_such_a_target_is_routed_and_crosses_tls(
    serve, config, certificates, root, connect, any_http
):
    (root / "<a>").write_text("file")
    with Origin(tls=certificates) as origin:
        file = config(f"""
            [[host]]
            names = ["*"]
            cert = "{certificates.cert}"
            key = "{certificates.key}"
            root = "root"
            [[host.route]]
            path = "/<api>"
            proxy = "{origin.url}/base"
            proxy_ca = "{certificates.ca}"
            strip_path = true
        """)
        client = connect(any_http, serve("--config", file))
        assert client.request("/<a>").body == b"file"
        assert client.request("/<api>/../<a>").status == 404
        for path in ["/<api>/<b>//c?d</", "//%3Capi>?/<"]:
            assert client.request(path, method="POST", body=b"body").body == b"body"
    assert [request.path for request in origin.seen] == ["/base/<b>//c?d</", "/base?/<"]


def test_a_pipeline_keeps_its_targets_and_bodies_apart(proxy, origin, connect):
    host, body = b" HTTP/1.1\r\nHost: localhost\r\n", b'\r\n\r\nGET /"<> HTTP/1.1\r\n\r\n'
    origin.scripts["/hints"] = [HINTS, HI]
    client = connect(Http1, proxy())
    client.socket.sendall(
        b"PUT /?<1%sContent-Length: %d\r\n\r\n%s" % (host, len(body), body)
        + b"PUT /?<2%sTransfer-Encoding: chunked\r\n\r\n" % host
        + b"%x;a=b\r\n%s\r\n0\r\nA: /<\r\n\r\n" % (len(body), body)
        + b"GET /hints?<3%sConnection: close\r\n\r\n" % host
    )
    answers = client.socket.makefile("rb").read()
    seen = [(request.path, request.body) for request in origin.seen]
    assert seen == [("/?<1", body), ("/?<2", body), ("/hints?<3", b"")]
    assert body + b"HTTP/1.1 103 " in answers
    assert answers.endswith(b"hi")


def test_a_client_that_expects_100_is_asked_for_its_body(proxy, origin, connect, multiplexed):
    client = connect(multiplexed, proxy())
    for length in [{}, {"content-length": "100000"}]:
        stream = client.begin("/", {"expect": "100-Continue", **length}, "PUT", is_all=False)
        reply = client.replies[stream]
        client.until(lambda reply=reply: reply.status)
        assert reply.status == 100
        client.send(stream, bytes(100_000), is_last=True)
        assert client.finish(stream).body == bytes(100_000)


def test_a_body_that_is_refused_is_not_asked_for(proxy, connect, any_http):
    client = connect(any_http, proxy("--limit", "body_size=10"))
    fields = {"expect": "100-continue", "content-length": "11"}
    if any_http is Http1:
        reply = client.request("/", fields, "PUT")
    else:
        reply = client.finish(client.begin("/", fields, "PUT", is_all=False))
    assert (reply.informational, reply.status) == ([], 413)


def test_102_and_103_come_before_the_response(proxy, origin, connect, any_http):
    origin.scripts["/"] = [b"HTTP/1.1 100 Continue\r\n\r\n", PROCESSING, HINTS + HI]
    reply = connect(any_http, proxy()).request("/")
    early = [(head.status, head.headers) for head in reply.informational]
    assert early == [(102, {}), (103, {"link": "</a.css>; rel=preload"})]
    assert (reply.status, reply.body) == (200, b"hi")


def test_hints_do_not_wait_for_the_response(proxy, origin, connect, multiplexed):
    origin.scripts["/"] = [HINTS, 600.0, HI]
    server = proxy()
    client, old = connect(multiplexed, server), connect(Http1, server)
    stream = client.begin("/")
    client.until(lambda: client.replies[stream].status == 103)
    old.socket.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert old.socket.recv(12) == b"HTTP/1.1 103"
    origin.release.set()
    assert client.finish(stream).body == b"hi"


def test_a_header_that_the_host_removes_is_not_in_the_hints(serve, config, origin, connect):
    origin.scripts["/"] = [b"HTTP/1.1 103 Hints\r\nServer: secret\r\nLink: <a>\r\n\r\n", HI]
    file = config(f'[[host]]\nnames = ["*"]\nproxy = "{origin.url}"\nheaders = {{ server = "" }}')
    [hints] = connect(Http2, serve("--config", file, identity=None)).request("/").informational
    assert hints.headers == {"link": "<a>"}


def test_1xx_responses_are_bounded_and_kept_from_http_1_0(proxy, origin, connect):
    origin.scripts["/"] = [PROCESSING * 1000, HI]
    server = proxy()
    reply = connect(Http2, server).request("/")
    assert (len(reply.informational), reply.body) == (32, b"hi")
    reply = connect(Http1, server).exchange(b"GET / HTTP/1.0\r\n\r\n")
    assert (reply.informational, reply.body) == ([], b"hi")


def test_an_origin_that_sends_102_is_not_silent(proxy, origin, connect):
    origin.scripts["/"] = [*[PROCESSING, 0.1] * 15, HI]
    assert connect(Http2, proxy("--limit", "origin_timeout=1s")).request("/").status == 200


def test_options_for_the_whole_server_is_answered(proxy, origin, connect, any_http):
    assert (connect(any_http, proxy()).request("*", method="OPTIONS").status, origin.seen) == (
        200,
        [],
    )


def test_an_empty_post_has_a_length(proxy, origin, connect, any_http):
    client = connect(any_http, proxy())
    for method in ["POST", "PUT"]:
        assert client.request("/", method=method).status == 200
    assert [request.headers.get("content-length") for request in origin.seen] == ["0", "0"]


@pytest.mark.parametrize(
    ("answer", "status", "fields", "body"),
    [
        (OK + b"Content-Length: 2, 2\r\n\r\nhi", 200, {"content-length": "2"}, b"hi"),
        (b"HTTP/1.1 204 None\r\nContent-Length: 2\r\n\r\n", 204, {"content-length": None}, b""),
        (b"HTTP/1.1 304 Same\r\nContent-Length: 2\r\n\r\n", 304, {"content-length": None}, b""),
        (OK + b"A: b\r\n c\r\nContent-Length: 2\r\n\r\nhi", 200, {"a": "b c"}, b"hi"),
        (OK + b"A : b\r\nContent-Length: 2\r\n\r\nhi", 200, {"a": "b"}, b"hi"),
        (OK + b"A b: c\r\nContent-Length: 2\r\n\r\nhi", 200, {"a b": None, "a": None}, b"hi"),
    ],
    ids=["two lengths", "204", "304", "folded", "space", "bad name"],
)
def test_an_irregular_response_is_put_right(
    proxy, origin, connect, any_http, answer, status, fields, body
):
    origin.scripts["/"] = [answer]
    reply = connect(any_http, proxy()).request("/")
    assert (reply.status, reply.body, reply.is_whole) == (status, body, True)
    assert {name: reply.headers.get(name) for name in fields} == fields


def test_field_names_keep_their_case(proxy, origin, connect, multiplexed):
    origin.scripts["/"] = [b"HTTP/1.1 200 Fine\r\nETag: 1\r\nx-low: 2\r\nContent-Length: 0\r\n\r\n"]
    server = proxy()
    client = connect(Http1, server)
    client.socket.sendall(
        b"GET / HTTP/1.1\r\nSOAPAction: a\r\nx-low: b\r\n"
        b"Host: localhost\r\nConnection: close\r\n\r\n"
    )
    lines = client.socket.makefile("rb").read().split(b"\r\n")
    assert {b"HTTP/1.1 200 Fine", b"ETag: 1", b"x-low: 2", b"Content-Length: 0"} <= {*lines}
    connect(multiplexed, server).request("/", {"x-api-key": "a"})
    old, new = (request.names for request in origin.seen)
    assert {"SOAPAction", "x-low", "X-Forwarded-For"} <= {*old}
    assert (old[0], new[:2]) == ("Host", ["Host", "X-Api-Key"])


def head_of(fields, size):
    return OK + b"Set-Cookie: %s\r\n" % (b"a" * size) * fields + b"Content-Length: 2\r\n\r\nhi"


@pytest.mark.parametrize(("fields", "size"), [(20, 3500), (300, 10)])
def test_a_large_head_arrives(proxy, origin, fields, size):
    origin.scripts["/"] = [head_of(fields, size)]
    server = proxy()
    assert server.fetch()["body"] == "hi"
    assert server.logged(1)[0]["error"] is None


def test_a_head_that_the_client_would_refuse_is_502_and_logged_so(
    proxy, origin, connect, monkeypatch
):
    monkeypatch.setattr(Http3, "max_field_section_size", 65_536)
    origin.scripts["/"] = [head_of(20, 3500)]
    server = proxy()
    assert connect(Http3, server).request("/").status == 502
    [line] = server.logged(1)
    assert (line["status"], "larger than the client takes" in line["error"]) == (502, True)


@pytest.mark.parametrize(
    ("trailers", "is_whole"),
    [({":path": "/", "x": "1"}, False), ({"x": "1" * 1000}, False), ({"x": "1"}, True)],
    ids=["pseudo-header", "too large", "control"],
)
def test_bad_http2_trailers_fail_their_request(proxy, origin, connect, trailers, is_whole):
    client = connect(Http2, proxy("--limit", "header_size=1000"))
    client.http.config.validate_outbound_headers = False
    stream = client.begin("/", {"trailer": "x"}, "POST", is_all=False)
    client.send(stream, b"data")
    client.send_fields(stream, trailers, is_last=True)
    assert client.finish(stream).is_whole == is_whole
    assert any(request.is_complete for request in origin.seen) == is_whole
    assert client.request("/").status == 200


@pytest.mark.parametrize("path", ["/a?< HTTP/1.1", "/<\t", "/<\x7f", "<"])
def test_a_target_that_could_break_a_line_is_still_refused_in_http2(proxy, origin, connect, path):
    client = connect(Http2, proxy())
    client.http.config.normalize_outbound_headers = False
    assert (client.request(path).status, origin.seen) == (0, [])


@pytest.mark.parametrize(
    ("protocol", "status"), [("tcp", 101), ("SPDY/3.1", 101), ("h2c", 200), ("tcp, HTTP/2.0", 200)]
)
def test_any_upgrade_but_one_to_http_is_tunnelled(proxy, connect, protocol, status):
    client = connect(Http1, proxy())
    reply = client.request("/websocket", {"connection": "upgrade", "upgrade": protocol})
    assert reply.status == status
    if status == 101:
        client.socket.sendall(b"GET /< ")
        assert (reply.headers["upgrade"], client.socket.recv(7)) == (protocol, b"GET /< ")
