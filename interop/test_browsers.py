"""Real browsers, judged by the server's access log and by what the page reports to the origin."""

import pytest

import browsers
from program import eventually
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
