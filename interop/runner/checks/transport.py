"""The standard cases' rules for a connection under way, and the measurements."""

from runner.capture import Address, Datagram, Kind, packets_in
from runner.evidence import Evidence, Failed, Unsupported, require
from runner.topology import TCP_SENDER, Side

ECT_1, ECT_0, CE = 1, 2, 3

_QUOTED_IN_AN_ERROR = (
    "each path was validated until an ICMPv6 error quoted a packet, as happens when one reaches a"
    " client that has ended. The real runner takes that for a new path without a PATH_CHALLENGE"
)


def key_update(evidence: Evidence) -> None:
    for side in Side:
        packets = evidence.at(side).short_packets(side)
        phases = {packet.number("quic.key_phase") for packet in packets}
        require(None not in phases, f"a 1-RTT packet of the {side}'s cannot be decrypted")
        require(1 in phases, f"the {side} never reached key phase 1")


def ecn(evidence: Evidence) -> None:
    for side in Side:
        datagrams = evidence.at(side).sent_by(side)
        marks = {datagram.ecn for datagram in datagrams}
        require(marks & {ECT_0, ECT_1}, f"the {side} marked nothing ECT")
        require(CE not in marks, f"the {side} marked a datagram CE")
        has_counts = any(datagram.packets[0].has("quic.ack.ect0_count") for datagram in datagrams)
        require(has_counts, f"the {side} acknowledged without ECN counts")


def only_ipv6(evidence: Evidence) -> None:
    sources = {datagram.source[0] for datagram in evidence.at_server.sent_by(Side.SERVER)}
    require(Side.SERVER.ipv4 not in sources, "the server sent over IPv4")


def _first_on_each_path(datagrams: list[Datagram]) -> list[Datagram]:
    firsts: dict[tuple[Address, Address], Datagram] = {}
    for datagram in datagrams:
        firsts.setdefault(datagram.path, datagram)
    return list(firsts.values())


def _describe(datagram: Datagram) -> str:
    return " to ".join(f"{address} port {port}" for address, port in datagram.path)


def _why_unreadable(evidence: Evidence, first: Datagram, answers: set[str | None]) -> str:
    reason = f"tshark cannot decrypt the server's first packet on a path: {_describe(first)}"
    initials = evidence.at_client.packets(Side.CLIENT, Kind.INITIAL)
    if all(packet.number("quic.scil") == 0 for packet in initials):
        arrived = packets_in(evidence.at_client.sent_by(Side.SERVER))
        challenges = {packet.first("quic.path_challenge.data") for packet in arrived} - {None}
        reason += (
            ". The client's connection ID is empty, so tshark knows the connection by its ports"
            f" alone. The client's capture has {len(challenges)} PATH_CHALLENGEs,"
            f" {len(challenges & answers)} of them answered"
        )
    return reason


def new_paths_validated(evidence: Evidence) -> None:
    sent = evidence.at_server.sent_by(Side.SERVER)
    firsts = _first_on_each_path(sent)
    require(len(firsts) > 1, "the server used only one path")
    evidence.facts["paths"] = len(firsts)
    answers = {
        datagram.packets[0].first("quic.path_response.data")
        for datagram in evidence.at_client.sent_by(Side.CLIENT)
    }
    for first in firsts[1:]:
        require(len(first.senders) == 1, _QUOTED_IN_AN_ERROR)
        if not first.packets[0].has("quic.frame_type"):
            raise Failed(_why_unreadable(evidence, first, answers))
        challenge = first.packets[0].first("quic.path_challenge.data")
        where = _describe(first)
        frames = ", ".join(f"{kind:#x}" for kind in first.packets[0].numbers("quic.frame_type"))
        reason = f"the server's first packet on a path has no PATH_CHALLENGE, but frames {frames}"
        require(challenge, f"{reason}: {where}")
        require(challenge in answers, f"the first PATH_CHALLENGE on a path has no answer: {where}")
    # The real runner counts the last new path only if the last datagram is on it.
    require(len(firsts) > 2 or sent[-1].path != sent[0].path, "the server ended on its first path")


def new_client_address(evidence: Evidence) -> None:
    addresses = {datagram.destination[0] for datagram in evidence.at_server.sent_by(Side.SERVER)}
    require(len(addresses) > 1, "the server sent to only one address")


def client_able_to_migrate(evidence: Evidence) -> None:
    """The client is only told "transfer". One that is known to stay put must still get its file."""
    has_migrated = len(_first_on_each_path(evidence.at_client.sent_by(Side.CLIENT))) > 1
    if not has_migrated and not evidence.client.follows_preferred_address:
        raise Unsupported("the client does not follow a preferred address")


def migration_with_new_id(evidence: Evidence) -> None:
    sent = evidence.at_client.sent_by(Side.CLIENT)
    firsts = _first_on_each_path(sent)
    require(len(firsts) > 1, "the client used only one path")
    for first in firsts[1:]:
        new_id = first.packets[0].first("quic.dcid")
        used = {before.packets[0].first("quic.dcid") for before in sent[: sent.index(first)]}
        reason = f"the client took a path without a new connection ID: {_describe(first)}"
        require(new_id and new_id not in used, reason)


def _transfer_time(evidence: Evidence) -> tuple[float, float]:
    datagrams = evidence.at_client.sent_by(Side.SERVER)
    times = [datagram.time for datagram in datagrams if datagram.short_packets()]
    require(len(set(times)) > 1, "too few of the server's 1-RTT packets arrived to be timed")
    return times[0], times[-1]


def goodput(evidence: Evidence) -> None:
    first, last = _transfer_time(evidence)
    size = sum(path.stat().st_size for path in (evidence.folder / "www").iterdir())
    evidence.facts["kbit_per_s"] = round(8 * size / (last - first) / 1000, 1)


def tcp_alongside(evidence: Evidence) -> None:
    first, last = _transfer_time(evidence)
    segments = evidence.at_client.tcp_segments
    during = [(at, size) for at, by, size in segments if by == TCP_SENDER and first <= at <= last]
    halves = {at < (first + last) / 2 for at, _ in during}
    require(len(halves) == 2, "no TCP flow ran beside both halves of the transfer")
    size = sum(size for _, size in during)
    evidence.facts["tcp_kbit_per_s"] = round(8 * size / (last - first) / 1000, 1)
