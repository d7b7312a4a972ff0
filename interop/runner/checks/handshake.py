"""The standard cases' rules for how a connection begins."""

from runner import tls
from runner.capture import Kind, Packet, packets_in
from runner.checks.basics import VERSION_1
from runner.evidence import Evidence, Failed, require
from runner.topology import Side

VERSION_2 = 0x6B3343CF
CHACHA20 = 0x1303
STREAM_LIMIT = "tls.quic.parameter.initial_max_streams_bidi"
MAX_STREAM_LIMIT = 1000
# Half of what the names in the zerortt case add up to.
MAX_LATE_BYTES = 5000
MIN_CHAIN_BYTES = 7500


def no_retry(evidence: Evidence) -> None:
    kinds = {packet.kind for packet in packets_in(evidence.at_client.datagrams)}
    require(Kind.RETRY not in kinds, "the server sent a Retry")


def retry(evidence: Evidence) -> None:
    retries = evidence.at_client.packets(Side.SERVER, Kind.RETRY)
    tokens = {packet.first("quic.retry_token") for packet in retries}
    require(tokens, "the server sent no Retry")
    require(None not in tokens, "a Retry has no token")
    highest_without_token = -1
    for packet in evidence.at_client.packets(Side.CLIENT, Kind.INITIAL):
        number = packet.number("quic.packet_number")
        if number is None:
            raise Failed("a client Initial cannot be decrypted")
        if packet.number("quic.token_length") == 0:
            highest_without_token = max(highest_without_token, number)
            continue
        require(number > highest_without_token, "the client's packet numbers restarted")
        if packet.first("quic.token") in tokens:
            return
    raise Failed("no client Initial has the Retry's token")


def repeated_client_hello(evidence: Evidence) -> None:
    def carries_hello(packet: Packet) -> bool:
        if packet.has(tls.MESSAGE):
            return packet.number(tls.MESSAGE) == tls.CLIENT_HELLO
        # tshark does not dissect CRYPTO data that it has seen before.
        return packet.has("quic.retransmission") or packet.has("quic.overlap")

    count = sum(map(carries_hello, evidence.at_client.packets(Side.CLIENT, Kind.INITIAL)))
    require(count >= 2, f"client Initials that complete or repeat the ClientHello: {count}")


def only_chacha20(evidence: Evidence) -> None:
    initials = evidence.at_client.packets(Side.CLIENT, Kind.INITIAL)
    suites = {suite for packet in initials for suite in packet.numbers("tls.handshake.ciphersuite")}
    offered = ", ".join(f"0x{suite:04X}" for suite in sorted(suites)) or "nothing readable"
    require(suites == {CHACHA20}, f"the client offered {offered}, and not ChaCha20 alone")


def modest_stream_limit(evidence: Evidence) -> None:
    packets = evidence.at_client.packets(Side.SERVER, Kind.HANDSHAKE)
    limits = [limit for packet in packets for limit in packet.numbers(STREAM_LIMIT)]
    require(limits, "the server's stream limit cannot be read")
    require(max(limits) <= MAX_STREAM_LIMIT, f"the server's stream limit is {max(limits)}")


def resumed(evidence: Evidence) -> None:
    packets = evidence.at_client.packets(Side.SERVER, Kind.HANDSHAKE)
    ids = [packet.first("quic.scid") for packet in packets]
    require(ids, "the server sent no Handshake packet")
    require(set(ids) == {ids[0], ids[-1]}, "a Handshake packet is of neither handshake")
    certified = {packet.first("quic.scid") for packet in packets if packet.has(tls.CERTIFICATES)}
    require(ids[0] in certified, "the first handshake has no Certificate")
    require(certified == {ids[0]}, "the second handshake has a Certificate")


def requests_in_early_data(evidence: Evidence) -> None:
    require(evidence.at_client.packets(Side.CLIENT, Kind.ZERO_RTT), "the client sent no 0-RTT")
    sizes = ("quic.protected_payload", "quic.remaining_payload", "quic.packet_length")
    late = sum(
        next(filter(None, map(packet.number, sizes)), 0)
        for packet in evidence.at_client.short_packets(Side.CLIENT)
    )
    evidence.facts["client_1rtt_bytes"] = late
    require(late <= MAX_LATE_BYTES, f"the client sent {late} bytes in 1-RTT packets")


def whole_chain(evidence: Evidence) -> None:
    reach = max(
        (packet.number("quic.crypto.offset") or 0) + (packet.number("quic.crypto.length") or 0)
        for packet in [Packet({}), *evidence.at_server.packets(Side.SERVER, Kind.HANDSHAKE)]
    )
    require(reach >= MIN_CHAIN_BYTES, f"the server's Handshake CRYPTO data is only {reach} bytes")


def amplification_limit(evidence: Evidence) -> None:
    """The limit is three times, until any Handshake packet of the client's arrives.

    hqrt is held to that. Every server is held to the real runner's rule, which allows four times,
    but misses a Handshake packet that follows an Initial in its datagram, and keeps counting.
    """
    is_strict = evidence.server.name == "hqrt"
    highest = 0.0
    received = received_in_initials = sent = 0
    is_validated = False
    for datagram in evidence.at_server.datagrams:
        kinds = [packet.kind for packet in datagram.packets]
        version = datagram.packets[0].number("quic.version")
        require(version != 0, "the server sent Version Negotiation")
        require(version is None or kinds[0], "a packet is of an unknown type")
        if datagram.is_from(Side.SERVER):
            sent += datagram.size
            reason = f"the server sent {sent} bytes for {received} before validating the address"
            if not is_validated:
                require(sent <= 3 * received or not is_strict, reason)
                highest = max(highest, sent / max(received, 1))
                evidence.facts["amplification"] = round(highest, 3)
            reason = f"the server sent {sent} bytes for {received_in_initials} in Initials"
            reason += " before a client datagram began with a Handshake packet"
            require(sent < 4 * received_in_initials, reason)
        elif kinds[0] is Kind.HANDSHAKE:
            return
        else:
            received += datagram.size
            received_in_initials += datagram.size if kinds[0] is Kind.INITIAL else 0
            is_validated |= Kind.HANDSHAKE in kinds
    raise Failed("no client datagram begins with a Handshake packet")


def upgrade_to_version_2(evidence: Evidence) -> None:
    def versions(side: Side, kind: Kind) -> set[int | None]:
        return {packet.number("quic.version") for packet in evidence.at(side).packets(side, kind)}

    require(VERSION_1 in versions(Side.CLIENT, Kind.INITIAL), "no client Initial is of version 1")
    require(VERSION_2 in versions(Side.SERVER, Kind.INITIAL), "no server Initial is of version 2")
    for side in Side:
        reason = f"the {side}'s Handshake packets are not all of version 2"
        require(versions(side, Kind.HANDSHAKE) == {VERSION_2}, reason)
