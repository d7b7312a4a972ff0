"""Early data through the proxy (RFC 8470), what is logged about it, and a fleet's replay guard."""

import pytest

from program import eventually, fetch, hqrt
from relay import Relay, replay

VOCABULARY = ["handshake", "hqrt", "group", "ticket_origin", "early_data", "early_data_reason"]


@pytest.fixture
def relay():
    with Relay() as running:
        yield running


@pytest.fixture
def get(relay, certificates, tickets):
    """Through the relay, without which the handshake would end before the request is handled."""

    def through_relay(server, *flags):
        relay.port = server.port
        return fetch(relay.url, certificates.ca, "--ssl-sessions", tickets, *flags)

    return through_relay


@pytest.fixture
def primed(serve, origin, get):
    """A proxy that the client has a ticket for."""

    def start(*flags):
        server = serve("--proxy", origin.url, "--metrics", "127.0.0.1:0", *flags)
        get(server)
        assert origin.marks() == [("GET", None)]
        return server

    return start


@pytest.mark.parametrize(("flags", "mark"), [(["--proxy-early-data"], "1"), ([], None)])
def test_a_safe_request_goes_on_early_only_if_asked(primed, get, origin, flags, mark):
    server = primed(*flags)
    assert get(server)["early_data"] == "accepted"
    assert origin.marks() == [("GET", mark)]
    assert server.logged(2)[1]["early"] == bool(mark)


def test_a_request_with_a_body_waits(primed, get, origin):
    report = get(primed("--proxy-early-data"), "-X", "GET", "-d", "query")
    assert (report["early_data"], report["body"]) == ("accepted", "query")
    assert origin.marks() == [("GET", None)]


def test_an_origins_425_is_retried_after_the_handshake(primed, get, origin):
    server, origin.refuses_early_data = primed("--proxy-early-data"), True
    assert get(server)["http_code"] == 200
    assert origin.marks() == [("GET", "1"), ("GET", None)]
    assert [(line["status"], line["early"]) for line in server.logged(2)] == [(200, False)] * 2
    assert server.metric("hqrt_origin_retries_total", reason="too-early") == 1


@pytest.mark.parametrize(
    ("flags", "method", "is_forwarded"),
    [
        (["--proxy-early-data"], "GET", True),
        (["--proxy-early-data"], "POST", True),
        ([], "GET", True),
        ([], "POST", False),
    ],
)
def test_an_earlier_hops_mark_stays_and_its_425_goes_back(
    primed, get, origin, flags, method, is_forwarded
):
    server, origin.refuses_early_data = primed(*flags), True
    assert get(server, "-X", method, "-H", "Early-Data: 1")["http_code"] == 425
    assert origin.marks() == [(method, "1")] * is_forwarded


def test_a_replay_runs_nothing_and_is_logged_and_counted(primed, get, origin, relay):
    server = primed("--proxy-early-data")
    report = get(server)
    for _ in range(5):
        replay(relay.last_flight(), server.port)
    first, second, *replays = server.logged(7)
    assert origin.marks() == [("GET", "1")]
    assert {key: second[key] for key in VOCABULARY} == {key: report[key] for key in VOCABULARY}
    assert first["early_data_reason"] == "no-ticket"
    assert {(line["event"], line["early_data_reason"]) for line in replays} == {
        ("replay", "replay")
    }

    def count(**labels):
        return server.metric("hqrt_handshakes_total", **labels)

    assert count(early_data="accepted", ticket_origin="hqrt") == count(early_data="accepted") == 1
    assert count(early_data="refused", early_data_reason="replay") == 5


def test_a_classical_ticket_is_named_as_the_reason(serve, tickets):
    server = serve("--metrics", "127.0.0.1:0")
    for _ in range(2):
        server.fetch("--ssl-sessions", tickets, "--curves", "X25519")
    line = server.logged(2)[1]
    assert (line["ticket_origin"], line["early_data_reason"]) == ("classical", "classical-ticket")
    assert server.metric("hqrt_handshakes_total", early_data_reason="classical-ticket") == 1


@pytest.fixture
def keys(tmp_path):
    assert hqrt("keys", "new", tmp_path / "keys").returncode == 0
    return tmp_path / "keys"


def test_a_fleet_shares_tickets_and_runs_one_flight_once(
    primed, serve, get, origin, relay, store, keys
):
    flags = ["--proxy-early-data", "--ticket-keys", keys, "--replay-store", store[1]]
    flags += ["--limit", "replay_store_timeout=5s"]
    first = primed(*flags)
    second = serve("--proxy", origin.url, *flags)
    assert get(second)["early_data"] == "accepted"
    assert origin.marks() == [("GET", "1")]
    replay(relay.last_flight(), first.port)
    assert first.logged(2)[1]["early_data_reason"] == "replay"
    assert origin.marks() == []

    # The control: a flight that no node has seen does run when it is sent this way.
    relay.is_open = False
    assert get(first, "-m", "0.2")["exitcode"] == 28
    for node in [first, second]:
        replay(relay.last_flight(), node.port)
    assert first.logged(3)[2]["status"] == 200
    assert second.logged(2)[1]["early_data_reason"] == "replay"
    assert origin.marks() == [("GET", "1")]


def test_a_dead_store_costs_a_full_handshake_and_early_data(primed, get, store, keys):
    server = primed("--ticket-keys", keys, "--replay-store", store[1])
    assert server.metric("hqrt_replay_store_up") == 1
    store[0].kill()
    eventually(lambda: server.metric("hqrt_replay_store_up") == 0)
    reports = [get(server), get(server)]
    assert [
        [report[key] for key in ["http_code", "handshake", "early_data"]] for report in reports
    ] == [
        [200, "full", "refused"],
        [200, "resumed", "not-offered"],
    ]
    assert reports[1]["hqrt"] != "inherit"
    assert server.logged(3)[1]["early_data_reason"] == "store-unavailable"


def test_nodes_with_only_a_key_file_resume_without_hops_or_early_data(primed, get, keys):
    nodes = [primed("--ticket-keys", keys) for _ in range(2)]
    for report in map(get, nodes * 2):
        assert (report["handshake"], report["early_data"]) == ("resumed", "not-offered")
        assert report["hqrt"] != "inherit"


def test_rotated_keys_keep_tickets_and_new_keys_end_them(primed, get, keys):
    server = primed("--ticket-keys", keys)
    for command, handshake in [(["rotate"], "resumed"), (["new", "--force"], "full")]:
        assert hqrt("keys", *command, keys).returncode == 0
        assert server.reload().startswith("Reloaded")
        assert get(server)["handshake"] == handshake
