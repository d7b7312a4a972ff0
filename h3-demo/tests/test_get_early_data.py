"""What `hqrt get` says about early data, against the packets that really went."""

import hashlib
import itertools
import json
import os
import re
import signal
import threading

import pytest

from aioquic_peer import CLASSICAL, Server
from program import fetch
from scripted_peer import ScriptedServer, read_qlog, reports, stream_frames

REQUIRE = "--require-pq-0rtt"


@pytest.fixture
def get(certificates, tickets, tmp_path):
    """Returns each URL's report, and the folder of the qlogs."""
    numbers = itertools.count()

    def run(*arguments):
        qlogs = tmp_path / f"qlogs-{next(numbers)}"
        flags = ("--cacert", certificates.ca, "--ssl-sessions", tickets)
        return reports(*flags, *arguments, env={"QLOGDIR": qlogs}), qlogs

    return run


def early_bytes(events):
    """The stream bytes in 0-RTT packets, each counted once."""
    return len(
        {
            (frame["stream_id"], frame["offset"] + place)
            for kind, frame in stream_frames(events, "sent")
            if kind == "0RTT"
            for place in range(frame["raw"]["payload_length"])
        }
    )


def verdict(report):
    return report["early_data"], report["early_request"], report["exitcode"]


@pytest.mark.parametrize("flags", [[], ["--retry"]], ids=["plain", "retry"])
def test_accepted(serve, get, flags):
    server = serve("-v", *flags)
    [first], _ = get(REQUIRE, server.url)
    assert verdict(first) == ("not-offered", False, 120)
    assert "no-ticket" in first["errormsg"]
    assert first["size_download"] == 0

    [second], qlogs = get(REQUIRE, server.url)
    events = read_qlog(qlogs)
    assert verdict(second) == ("accepted", True, 0)
    assert second["tls_earlydata"] == early_bytes(events) > 0
    # A Retry discards the first flight, so the request must go early a second time.
    copies = [kind for kind, _ in stream_frames(events, "sent", 0)].count("0RTT")
    assert copies >= (2 if flags else 1)
    server.wait_for(r"GET / 200 \(early\)")


def test_refused(peer, get):
    get(peer.url)
    peer._tickets.clear()
    [report], qlogs = get(REQUIRE, peer.url)
    assert verdict(report) == ("refused", False, 120)
    assert report["tls_earlydata"] == -early_bytes(read_qlog(qlogs)) < 0
    assert peer.seen[-1].packets == {"1RTT"}


@pytest.mark.parametrize(("flags", "code"), [([], 0), ([REQUIRE], 120)])
def test_425(peer, get, flags, code):
    get(peer.url)
    [report], qlogs = get(*flags, peer.url + "too-early")
    assert (verdict(report), report["http_code"]) == (("accepted", False, code), 200)
    assert report["tls_earlydata"] == early_bytes(read_qlog(qlogs))
    assert ["0RTT" in request.packets for request in peer.seen] == [False, True, False]


def test_request_that_does_not_fit_in_the_first_flight(serve, get):
    server = serve()
    get(server.url)
    [report], qlogs = get(REQUIRE, "-X", "GET", "-d", "x" * 100_000, server.url)
    events = read_qlog(qlogs)
    assert verdict(report) == ("accepted", False, 120)
    assert report["tls_earlydata"] == early_bytes(events) < 100_000


def test_second_url(peer, get):
    get(peer.url)
    (first, second), qlogs = get(REQUIRE, peer.url, peer.url)
    assert (verdict(first), verdict(second)) == (("accepted", True, 0), ("accepted", False, 0))
    assert (first["tls_earlydata"], second["tls_earlydata"]) == (early_bytes(read_qlog(qlogs)), 0)
    assert ["0RTT" in request.packets for request in peer.seen] == [False, True, False]


def test_second_url_fails_with_its_connection(peer, get):
    both, _ = get(REQUIRE, peer.url, peer.url)
    assert [verdict(report) for report in both] == [("not-offered", False, 120)] * 2


def test_redirect_on_the_same_connection(peer, get):
    get(peer.url)
    [report], qlogs = get(REQUIRE, "-L", peer.url + "?status=302&location=/end")
    assert verdict(report) == ("accepted", False, 0)
    assert report["tls_earlydata"] == early_bytes(read_qlog(qlogs))
    assert ["0RTT" in request.packets for request in peer.seen] == [False, True, False]


def test_redirect_to_another_origin_must_pass_too(peer, get, certificates):
    get(peer.url)
    with ScriptedServer(certificates) as other:
        url = f"{peer.url}?status=302&location={other.url}"
        ([first], _), ([second], _) = get(REQUIRE, "-L", url), get(REQUIRE, "-L", url)
    assert (verdict(first), first["tls_earlydata"]) == (("not-offered", False, 120), 0)
    assert (verdict(second), second["num_connects"]) == (("accepted", True, 0), 2)
    assert ["0RTT" in request.packets for request in other.seen] == [False, True]


@pytest.mark.parametrize(
    ("flags", "reason"), [(["-d", "x"], "not-requested"), (["--no-tls-earlydata"], "disabled")]
)
def test_withheld(peer, get, flags, reason):
    get(peer.url)
    [report], qlogs = get(*flags, peer.url)
    assert (verdict(report), report["handshake"]) == (("not-offered", False, 0), "resumed")
    assert report["early_data_reason"] == reason
    assert report["tls_earlydata"] == early_bytes(read_qlog(qlogs)) == 0
    assert peer.seen[-1].packets == {"1RTT"}


def test_post_cannot_pass_and_is_not_sent(peer, get):
    get(peer.url)
    [report], _ = get(REQUIRE, "-d", "x", peer.url)
    assert (report["exitcode"], len(peer.seen)) == (120, 1)
    assert "POST" in report["errormsg"]


def test_classical_early_data_does_not_pass(certificates, get):
    with Server(certificates, CLASSICAL) as server:
        get("--classical-early-data", server.url)
        [report], _ = get("--classical-early-data", REQUIRE, server.url)
    assert verdict(report) == ("accepted", True, 120)
    assert "classical ticket" in report["errormsg"]


@pytest.mark.parametrize("curves", ["X25519", "MLKEM1024:X25519"])
def test_other_curves_leave_hqrt_tickets_alone(serve, tickets, curves):
    server = serve("--groups", "X25519MLKEM768:X25519")

    def hqrt_tickets():
        _, entry = json.loads(tickets.read_text().splitlines()[1].split(" ", 1)[1])
        return [ticket for ticket in entry["tickets"] if ticket["origin"] == "hqrt"]

    server.fetch("--ssl-sessions", tickets)
    before = hqrt_tickets()
    assert server.fetch("--ssl-sessions", tickets, "--curves", curves)["handshake"] == "full"
    assert hqrt_tickets() == before != []
    assert server.fetch("--ssl-sessions", tickets, REQUIRE)["exitcode"] == 0
    assert before[-1] not in hqrt_tickets()


def test_tickets_without_a_root_group_still_work(serve, tickets):
    server = serve()
    server.fetch("--ssl-sessions", tickets)
    magic, line = tickets.read_text().splitlines()
    older, count = re.subn(r'"root_group":\d+,', "", line.split(" ", 1)[1])
    assert count > 0
    tickets.write_text(f"{magic}\n{hashlib.sha256(older.encode()).hexdigest()[:16]} {older}\n")
    second = server.fetch("--ssl-sessions", tickets)
    assert (second["early_data"], second["stderr"]) == ("accepted", "")


def test_tickets_file_with_cr_line_ends(serve, tickets):
    server = serve()
    fetch(server.url, server.ca, "--ssl-sessions", tickets)
    tickets.write_bytes(tickets.read_bytes().replace(b"\n", b"\r"))
    second = fetch(server.url, server.ca, "--ssl-sessions", tickets)
    assert (second["early_data"], second["stderr"]) == ("accepted", "")


def test_early_bytes_are_counted_when_the_server_answers_late(serve, get):
    server = serve()
    get(server.url)
    os.kill(server.pid, signal.SIGSTOP)
    threading.Timer(1.5, os.kill, (server.pid, signal.SIGCONT)).start()
    [report], qlogs = get(REQUIRE, "-X", "GET", "-d", "x" * 100_000, server.url)
    assert report["tls_earlydata"] == early_bytes(read_qlog(qlogs))
