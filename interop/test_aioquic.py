"""A peer without HQRT gets 0-RTT on a ticket from a hybrid handshake, and on no other."""

import time

import pytest

from aioquic_peer import CLASSICAL, GREETING, HYBRID, Server, request
from program import TIMEOUT, fetch

# QUIC carries TLS alerts in this range of error codes (RFC 9001 §4.8).
TLS_ALERTS = range(0x100, 0x200)


@pytest.mark.parametrize(
    ("groups", "flags"),
    [(HYBRID, []), (CLASSICAL, ["--classical-early-data"])],
    ids=["hybrid", "classical-by-choice"],
)
def test_client_is_answered_from_its_first_flight(serve, page, groups, flags):
    server = serve("-v", *flags)
    first = request(server.port, server.ca, groups)
    assert (first.body, first.resumed, first.request_packets) == (page, False, {"1RTT"})
    server.wait_for(rf"\b{groups[0].name}\b")

    second = request(server.port, server.ca, groups, first.tickets[-1], first_flight_only=True)
    assert (second.body, second.resumed, second.early_data_accepted) == (page, True, True)
    assert "0RTT" in second.request_packets
    server.wait_for(r"GET / 200 \(early\)")


def test_close_behind_a_late_handshake_packet_is_read(serve, tmp_path):
    """A client that has yet to see HANDSHAKE_DONE closes in a Handshake and a 1-RTT packet at once.

    The server has dropped the keys of the first, and must still read the second (RFC 9000 §12.2).
    """
    qlogs = tmp_path / "qlogs"
    server = serve("--qlog-dir", qlogs)
    first = request(server.port, server.ca, HYBRID)
    request(server.port, server.ca, HYBRID, first.tickets[-1], first_flight_only=True)

    def logs_with(text):
        return sum(text in file.read_text() for file in qlogs.iterdir())

    deadline = time.monotonic() + TIMEOUT
    while logs_with(":connection_closed") < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert logs_with('"frame_type":"connection_close"') == 2


def test_classical_client_gets_no_early_data(serve, page):
    server = serve()
    first = request(server.port, server.ca, CLASSICAL)
    second = request(server.port, server.ca, CLASSICAL, first.tickets[-1])
    assert (second.body, second.resumed, second.early_data_accepted) == (page, True, False)
    assert second.request_packets == {"1RTT"}


@pytest.mark.parametrize(
    ("policy", "groups"), [("require", HYBRID), ("require", CLASSICAL), ("require-pq", CLASSICAL)]
)
def test_policy_refuses_client(serve, page, policy, groups):
    server = serve("--policy", policy)
    refused = request(server.port, server.ca, groups)
    assert refused.body == ""
    assert refused.error_code in TLS_ALERTS
    assert server.fetch()["body"] == page


def test_require_pq_serves_a_hybrid_client(serve, page):
    server = serve("--policy", "require-pq")
    assert request(server.port, server.ca, HYBRID).body == page


@pytest.mark.parametrize(
    ("groups", "flags", "origin"),
    [(HYBRID, [], "pq"), (CLASSICAL, ["--classical-early-data"], "classical")],
    ids=["hybrid", "classical-by-choice"],
)
def test_server_gets_the_request_as_early_data(certificates, tickets, groups, flags, origin):
    with Server(certificates, groups) as server:
        first = fetch(server.url, certificates.ca, "--ssl-sessions", tickets, *flags)
        second = fetch(server.url, certificates.ca, "--ssl-sessions", tickets, *flags)
    assert (first["handshake"], first["group"], first["hqrt"]) == ("full", groups[0].name, None)
    assert (second["handshake"], second["ticket_origin"]) == ("resumed", origin)
    assert (second["early_data"], second["hqrt"]) == ("accepted", None)
    assert first["body"] == second["body"] == GREETING
    assert server.requests == [{"1RTT"}, {"0RTT"}]


def test_classical_server_is_sent_no_early_data(certificates, tickets):
    with Server(certificates, CLASSICAL) as server:
        fetch(server.url, certificates.ca, "--ssl-sessions", tickets)
        second = fetch(server.url, certificates.ca, "--ssl-sessions", tickets)
    assert (second["body"], second["group"]) == (GREETING, "X25519")
    assert second["early_data"] == "not-offered"
    assert second["early_data_reason"] == "classical-ticket"
    assert server.requests == [{"1RTT"}, {"1RTT"}]


@pytest.mark.parametrize(
    ("policy", "groups", "weaker"),
    [
        ("require", HYBRID, "require-pq"),
        ("require", CLASSICAL, "prefer"),
        ("require-pq", CLASSICAL, "prefer"),
    ],
)
def test_policy_refuses_server(certificates, policy, groups, weaker):
    with Server(certificates, groups) as server:
        assert fetch(server.url, certificates.ca, "--policy", policy)["exitcode"] == 35
        assert fetch(server.url, certificates.ca, "--policy", weaker)["body"] == GREETING
    assert len(server.requests) == 1
