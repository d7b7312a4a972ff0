"""`hqrt get --ssl-sessions`."""

import hashlib
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

DAMAGE = {
    "truncated": lambda data: data[: len(data) // 2],
    "flipped-bit": lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:],
    "garbage": lambda data: bytes(range(256)),
}


def test_second_run_has_early_data(serve, tickets, page):
    server = serve()
    first, second = (server.fetch("--ssl-sessions", tickets) for _ in range(2))
    assert (first["handshake"], first["early_data_reason"]) == ("full", "no-ticket")
    assert (second["handshake"], second["ticket_origin"]) == ("resumed", "hqrt")
    assert (second["early_data"], second["body"]) == ("accepted", page)
    assert second["tls_earlydata"] > 0
    assert stat.S_IMODE(tickets.stat().st_mode) == 0o600
    assert server.fetch()["handshake"] == "full"


def test_ticket_from_an_unverified_run_does_not_skip_verification(serve, tickets, untrusted):
    server = serve()
    server.fetch("--ssl-sessions", tickets, "-k")
    assert server.fetch("--ssl-sessions", tickets, "-k")["handshake"] == "resumed"
    assert server.fetch("--ssl-sessions", tickets, "--cacert", untrusted.ca)["exitcode"] == 60


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_costs_a_warning_and_one_full_handshake(serve, tickets, page, damage):
    server = serve()
    server.fetch("--ssl-sessions", tickets)
    tickets.write_bytes(DAMAGE[damage](tickets.read_bytes()))

    second, third = (server.fetch("--ssl-sessions", tickets) for _ in range(2))
    assert (second["body"], second["handshake"]) == (page, "full")
    [warning] = second["stderr"].splitlines()
    assert f"warning: the tickets file {tickets} is damaged" in warning
    assert (third["early_data"], third["stderr"]) == ("accepted", "")


def add_servers(tickets, count):
    """Copies of the only server's line, under other names."""
    header, line = tickets.read_text().splitlines()
    copies = [line[17:].replace("127.0.0.1", f"host{number}.test") for number in range(count)]
    lines = [f"{hashlib.sha256(copy.encode()).hexdigest()[:16]} {copy}" for copy in copies]
    tickets.write_text("\n".join([header, *lines, line, ""]))
    return lines


def test_a_run_touches_only_its_own_line_of_a_large_file(serve, tickets):
    server = serve()
    server.fetch("--ssl-sessions", tickets)
    others = add_servers(tickets, 1000)
    spent = tickets.read_text().splitlines()[-1]
    with tickets.open() as same_file:
        for _ in range(3):
            assert server.fetch("--ssl-sessions", tickets)["early_data"] == "accepted"
        header, *lines, own = filter(str.strip, same_file.read().splitlines())
    assert (header, lines == others, own != spent) == ("hqrt-tickets 1", True, True)


@pytest.mark.parametrize("others", [0, 100])
def test_parallel_runs_never_share_a_ticket(serve, tickets, page, others):
    server = serve()
    server.fetch("--ssl-sessions", tickets)
    add_servers(tickets, others)
    with ThreadPoolExecutor(8) as pool:
        reports = list(pool.map(lambda _: server.fetch("--ssl-sessions", tickets), range(32)))
    assert {(report["body"], report["stderr"]) for report in reports} == {(page, "")}
    assert "refused" not in {report["early_data"] for report in reports}
    assert server.fetch("--ssl-sessions", tickets)["early_data"] == "accepted"
    assert stat.S_IMODE(tickets.stat().st_mode) == 0o600
