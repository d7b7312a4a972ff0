"""Real browsers, judged by the server's access log and by what the page reports to the origin."""

import pytest

import browsers
from program import Certificates, eventually
from relay import Relay

BROWSERS = pytest.mark.parametrize(
    "browser",
    [
        pytest.param(
            browsers.chromium,
            marks=pytest.mark.skipif(not browsers.CHROMIUM, reason="there is no chromium"),
        ),
        pytest.param(
            browsers.firefox,
            marks=pytest.mark.skipif(
                not (browsers.FIREFOX and browsers.CERTUTIL), reason="needs firefox and certutil"
            ),
        ),
    ],
)


def page(pause):
    """Loads itself again after `pause` seconds, and says which status and protocol it came with."""
    return f"""<link rel=icon href="data:,"><script>
        const {{ responseStatus, nextHopProtocol }} = performance.getEntriesByType("navigation")[0];
        const next = `/?status=${{responseStatus}}&over=${{nextHopProtocol}}&n=${{Date.now()}}`;
        setTimeout(() => location = next, {pause * 1000});
    </script>"""


@BROWSERS
def test_comes_back_with_post_quantum_0rtt_and_never_sees_the_origins_425(
    browser, serve, origin, certificates, tmp_path
):
    origin.pages["/"], origin.refuses_early_data = page(browsers.IDLE_TIMEOUT + 3), True
    server = serve("--proxy", origin.url, "--proxy-early-data")

    def has_reported_on_an_early_request():
        marks = ["early-data" in request.headers for request in origin.seen]
        return True in marks[:-2]

    with (
        Relay(server.port) as relay,
        browser(tmp_path, relay.own_port, certificates, is_told_of_http3=True),
    ):
        eventually(has_reported_on_an_early_request)
    lines = server.logged(2)
    assert {(line["protocol"], line["status"]) for line in lines} <= {
        ("HTTP/3", 200),
        ("HTTP/3", 499),
    }
    assert (lines[0]["handshake"], lines[0]["group"]) == ("full", "X25519MLKEM768")
    assert {line["ticket_origin"] for line in lines if line["early_data"] == "accepted"} == {"pq"}
    reports = {request.path.partition("&n=")[0] for request in origin.seen}
    assert reports == {"/", "/?status=200&over=h3"}


@BROWSERS
def test_finds_http3_through_alt_svc(browser, serve, origin, certificates, tmp_path):
    origin.pages["/"] = page(0.5)
    server = serve("--proxy", origin.url, "--limit", "idle_timeout=300ms")
    with browser(tmp_path, server.port, certificates, is_told_of_http3=False):
        eventually(lambda: any("over=h3" in request.path for request in origin.seen))
    first, *later = server.logged(2)
    assert (first["protocol"], first["group"]) == ("HTTP/2", "X25519MLKEM768")
    assert "HTTP/3" in {line["protocol"] for line in later}


UPLOAD_TO_WWW = """<link rel=icon href="data:,"><script>
    const url = `https://www.${location.host}/upload`;
    const body = "x".repeat(400_000);
    fetch(url, { method: "POST", mode: "no-cors", credentials: "include", body })
        .then(() => fetch("/done"), error => fetch(`/failed?${error}`));
</script>"""


@pytest.mark.skipif(not browsers.CHROMIUM, reason="there is no chromium")
@pytest.mark.parametrize("protocol", ["HTTP/3", "HTTP/2"])
@pytest.mark.parametrize(
    ("setting", "statuses"),
    [("", [200]), ('groups = "X25519"', [421, 200])],
    ids=["alike", "strict"],
)
def test_chromium_uses_one_connection_for_hosts_that_share_a_certificate(
    serve, config, origin, tmp_path, protocol, setting, statuses
):
    hosts = ["example.test", "www.example.test"]
    site = Certificates.issue(tmp_path / "site", *hosts)
    common = f'cert = "{site.cert}"\nkey = "{site.key}"\nproxy = "{origin.url}"\n'
    tables = "".join(f'[[host]]\nnames = ["{host}"]\n{common}' for host in hosts)
    origin.pages.update({"/": UPLOAD_TO_WWW, "/upload": "ok"})
    server = serve("--config", config(tables + setting))
    over_quic = protocol == "HTTP/3"
    flags = [] if over_quic else ["--disable-quic"]
    with browsers.chromium(
        tmp_path, server.port, site, *flags, is_told_of_http3=over_quic, hosts=hosts
    ):
        eventually(lambda: origin.seen[-1:] and origin.seen[-1].path.startswith(("/done", "/fail")))
    assert [(request.path, len(request.body)) for request in origin.seen] == [
        ("/", 0),
        ("/upload", 400_000),
        ("/done", 0),
    ]
    first, *uploads, last = server.logged(2 + len(statuses))
    assert [line["status"] for line in uploads] == statuses
    assert (uploads[0]["protocol"], uploads[0]["client_port"]) == (protocol, first["client_port"])
    assert last["status"] == 200


@pytest.mark.skipif(not browsers.CHROMIUM, reason="there is no chromium")
def test_chromium_gets_the_answer_to_an_upload_that_was_not_read(
    serve, origin, certificates, tmp_path
):
    origin.pages["/"] = """<link rel=icon href="data:,"><script>
        fetch("/upload", { method: "POST", body: "x".repeat(3_000_000) })
            .then(response => fetch(`/got/${response.status}`), () => fetch("/got/nothing"));
    </script>"""
    server = serve("--proxy", origin.url, "--limit", "body_size=1kB")
    with browsers.chromium(tmp_path, server.port, certificates, is_told_of_http3=True):
        eventually(lambda: origin.seen[1:])
    assert origin.seen[1].path == "/got/413"
    # A stalled Chromium gives up its connection, and sends the upload again.
    assert [line["status"] for line in server.logged(3)] == [200, 413, 200]
