"""Reads a capture with tshark, decrypted with a key log.

Only PDML tells the packets of a datagram apart, and it is too slow for a transfer. So a large
capture is read as a table of a few fields, and as PDML only up to its last long header.
"""

import os
import re
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from runner import host
from runner.capture import Capture, Datagram, Fields, Packet
from runner.topology import PORT

# A capture of up to this many bytes is read as PDML throughout.
SMALL = 600_000

_WANTED = "(quic || ip.proto == 6) && !icmp"
_OUTER_FIELDS = [
    *("frame.number", "frame.time_epoch", "udp.srcport", "udp.dstport", "udp.length"),
    *("ip.src", "ip.dst", "ip.len", "ip.dsfield.ecn", "ipv6.src", "ipv6.dst", "ipv6.tclass.ecn"),
]
# What is known of the short-header packets of a large capture.
SHORT_FIELDS = [
    *("quic.header_form", "quic.packet_length", "quic.dcid", "quic.key_phase", "quic.frame_type"),
    *("quic.path_challenge.data", "quic.path_response.data", "quic.ack.ect0_count"),
]
# Of these only the length is kept.
_PAYLOADS = {"quic.payload", "quic.protected_payload", "quic.remaining_payload"}
_BYTES = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2})+")

# By frame number: the fields below QUIC, and those of each QUIC packet.
_Frames = dict[int, tuple[Fields, list[Fields]]]


def version() -> str:
    found = re.search(r"\d+\.\d+\.\d+", host.execute(["tshark", "--version"]))
    return found[0] if found else "unknown"


def read(pcap: Path, keys: Path | None, *, small: int = SMALL) -> Capture:
    if pcap.stat().st_size <= small:
        frames = _read_pdml(pcap, keys, "-Y", _WANTED)
    else:
        frames = _read_table(pcap, keys)
        if long := [number for number, (_, quic) in frames.items() if _has_long_header(quic)]:
            only_long = f"{_WANTED} && quic.header_form == 1"
            frames |= _read_pdml(pcap, keys, "-Y", only_long, "-c", str(max(long)))
    capture = Capture()
    for outer, quic in frames.values():
        _add(capture, outer, quic)
    return capture


def read_part(pcap: Path, keys: Path | None, display_filter: str) -> Capture:
    """Reads some frames as if the others had never been sent."""
    with tempfile.TemporaryDirectory() as folder:
        part = Path(folder) / "part.pcapng"
        _tshark(pcap, None, "-Y", display_filter, "-w", str(part))
        return read(part, keys)


def _has_long_header(quic: list[Fields]) -> bool:
    return any(1 in Packet(fields).numbers("quic.header_form") for fields in quic)


def _tshark(pcap: Path, keys: Path | None, *options: str) -> str:
    # An empty folder in place of the user's preferences, which could change what is dissected.
    with tempfile.TemporaryDirectory() as preferences:
        return host.execute(
            [
                *("nice", "tshark", "-n", "-r", str(pcap), "-d", f"udp.port=={PORT},quic"),
                *("--disable-protocol", "http3", "--disable-protocol", "tcp"),
                *("-o", f"tls.keylog_file:{keys or os.devnull}", *options),
            ],
            WIRESHARK_CONFIG_DIR=preferences,
        )


def _read_table(pcap: Path, keys: Path | None) -> _Frames:
    names = _OUTER_FIELDS + SHORT_FIELDS
    table = _tshark(pcap, keys, "-Y", _WANTED, "-T", "fields", *(f"-e{name}" for name in names))
    frames: _Frames = {}
    for line in table.splitlines():
        cells = zip(names, line.split("\t"), strict=True)
        outer = {name: cell.split(",") for name, cell in cells if cell}
        quic = {name: outer.pop(name) for name in SHORT_FIELDS if name in outer}
        frames[int(outer["frame.number"][0])] = outer, [quic] if "udp.length" in outer else []
    return frames


def _read_pdml(pcap: Path, keys: Path | None, *options: str) -> _Frames:
    frames: _Frames = {}
    for frame in ElementTree.fromstring(_tshark(pcap, keys, "-T", "pdml", *options)):
        everything = _fields(frame)
        outer = {name: everything[name] for name in _OUTER_FIELDS if name in everything}
        quic = [_fields(layer) for layer in frame.iterfind("proto[@name='quic']")]
        frames[int(outer["frame.number"][0])] = outer, quic
    return frames


def _fields(element: ElementTree.Element) -> Fields:
    fields: Fields = {}
    for node in element.iter("field"):
        name = node.get("name", "")
        text = node.get("size" if name in _PAYLOADS else "show", "")
        fields.setdefault(name, []).append(
            text.replace(":", "") if _BYTES.fullmatch(text) else text
        )
    return fields


def _add(capture: Capture, outer: Fields, quic: list[Fields]) -> None:
    time = float(outer["frame.time_epoch"][0])
    if "udp.length" not in outer:
        capture.tcp_segments.append((time, outer["ip.src"][0], int(outer["ip.len"][0])))
    elif quic:
        ip, ecn = ("ip", "ip.dsfield.ecn") if "ip.src" in outer else ("ipv6", "ipv6.tclass.ecn")
        datagram = Datagram(
            frame=int(outer["frame.number"][0]),
            time=time,
            source=(outer[f"{ip}.src"][0], int(outer["udp.srcport"][0])),
            destination=(outer[f"{ip}.dst"][0], int(outer["udp.dstport"][0])),
            senders=tuple(outer[f"{ip}.src"]),
            ecn=int(outer[ecn][0], 0),
            size=int(outer["udp.length"][0]) - 8,
            packets=[Packet(fields) for fields in quic],
        )
        capture.datagrams.append(datagram)
