"""Finds TLS messages in a capture. tshark shows each in the packet that completes it."""

from collections.abc import Iterable

from runner.capture import Capture, Datagram, Kind, Packet
from runner.topology import Side

MESSAGE = "tls.handshake.type"
CLIENT_HELLO, SERVER_HELLO, ENCRYPTED_EXTENSIONS, CERTIFICATE_VERIFY = 1, 2, 8, 15

EXTENSION = "tls.handshake.extension.type"
PSK, EARLY_DATA, HQRT = 41, 42, 0xFFAB

KEY_SHARE = "tls.handshake.extensions_key_share_group"
X25519, X25519MLKEM768 = 0x001D, 0x11EC

CERTIFICATES = "tls.handshake.certificates_length"

_GROUP_NAMES = {0x17: "P-256", 0x18: "P-384", X25519: "X25519", X25519MLKEM768: "X25519MLKEM768"}
# The random by which a ServerHello is a HelloRetryRequest (RFC 8446, 4.1.3).
_RETRY_RANDOM = "cf21ad74e59a6111be1d8c021e65b891c2a211167abb8c5e079e09e2c8a8339c"


def group_name(group: int | None) -> str:
    return "no group" if group is None else _GROUP_NAMES.get(group, f"0x{group:04X}")


def offers(packet: Packet, extension: int) -> bool:
    return extension in packet.numbers(EXTENSION)


def completing(message: int, packets: Iterable[Packet]) -> list[Packet]:
    return [packet for packet in packets if message in packet.numbers(MESSAGE)]


def client_hellos(capture: Capture) -> list[Packet]:
    return completing(CLIENT_HELLO, capture.packets(Side.CLIENT, Kind.INITIAL))


def is_retry_request(packet: Packet) -> bool:
    return packet.first("tls.handshake.random") == _RETRY_RANDOM


def server_hellos(capture: Capture) -> list[Packet]:
    """Without HelloRetryRequests."""
    hellos = completing(SERVER_HELLO, capture.packets(Side.SERVER, Kind.INITIAL))
    return [hello for hello in hellos if not is_retry_request(hello)]


def last_connection(capture: Capture, kind: Kind) -> list[Packet]:
    """The server's packets of one kind in the handshake that began last."""
    ids = [packet.first("quic.scid") for packet in capture.packets(Side.SERVER, Kind.INITIAL)]
    last = list(dict.fromkeys(ids))[-1:]
    return [sent for sent in capture.packets(Side.SERVER, kind) if sent.first("quic.scid") in last]


def accepts_early_data(handshake_packets: list[Packet]) -> bool:
    extensions = completing(ENCRYPTED_EXTENSIONS, handshake_packets)
    return any(offers(packet, EARLY_DATA) for packet in extensions)


def fits_one_datagram(hello: Packet, capture: Capture) -> bool:
    """Whether the datagram that completes a ClientHello holds all of it."""

    def holds_it(datagram: Datagram) -> bool:
        return any(packet is hello for packet in datagram.packets)

    packets = next(filter(holds_it, capture.datagrams)).packets
    carried = sum(sum(packet.numbers("quic.crypto.length")) for packet in packets)
    message_header = 4
    return carried >= (hello.number("tls.handshake.length") or 0) + message_header
