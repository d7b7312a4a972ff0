"""A capture, as the checks see it: datagrams of QUIC packets, each with tshark's fields."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum

from runner.topology import Side

Fields = dict[str, list[str]]
Address = tuple[str, int]


class Kind(Enum):
    """The long-header types, by their numbers in versions 1 and 2."""

    INITIAL = (0, 1)
    ZERO_RTT = (1, 2)
    HANDSHAKE = (2, 3)
    RETRY = (3, 0)


@dataclass(frozen=True)
class Packet:
    """One QUIC packet, with the TLS messages that it completes."""

    fields: Fields

    def has(self, name: str) -> bool:
        return name in self.fields

    def first(self, name: str) -> str | None:
        """All that the real runner sees of a field that occurs several times."""
        return self.fields[name][0] if name in self.fields else None

    def number(self, name: str) -> int | None:
        return next(iter(self.numbers(name)), None)

    def numbers(self, name: str) -> list[int]:
        # Some releases of tshark spell flags out.
        spelled = {"False": "0", "True": "1"}
        return [int(spelled.get(text, text), 0) for text in self.fields.get(name, [])]

    @property
    def kind(self) -> Kind | None:
        in_1, in_2 = self.number("quic.long.packet_type"), self.number("quic.long.packet_type_v2")
        return next((kind for kind in Kind if in_1 == kind.value[0] or in_2 == kind.value[1]), None)


@dataclass(frozen=True)
class Datagram:
    frame: int
    time: float
    source: Address
    destination: Address
    # An ICMPv6 error also has the source of the datagram that it quotes. The real runner leaves out
    # ICMP for IPv4 only, and takes such an error for a datagram of both sides.
    senders: tuple[str, ...]
    ecn: int
    size: int
    packets: list[Packet]

    @property
    def path(self) -> tuple[Address, Address]:
        return self.source, self.destination

    def is_from(self, side: Side) -> bool:
        return side.ipv4 in self.senders or side.ipv6 in self.senders

    def short_packets(self) -> list[Packet]:
        has_any = any(packet.number("quic.header_form") == 0 for packet in self.packets)
        return [packet for packet in self.packets if has_any and packet.kind is None]


@dataclass
class Capture:
    datagrams: list[Datagram] = field(default_factory=list)
    # The time, source and IP length of each.
    tcp_segments: list[tuple[float, str, int]] = field(default_factory=list)

    def sent_by(self, side: Side) -> list[Datagram]:
        return [datagram for datagram in self.datagrams if datagram.is_from(side)]

    def packets(self, side: Side, kind: Kind) -> list[Packet]:
        return [packet for packet in packets_in(self.sent_by(side)) if packet.kind is kind]

    def short_packets(self, side: Side) -> list[Packet]:
        return [packet for datagram in self.sent_by(side) for packet in datagram.short_packets()]


def packets_in(datagrams: Iterable[Datagram]) -> list[Packet]:
    return [packet for datagram in datagrams for packet in datagram.packets]
