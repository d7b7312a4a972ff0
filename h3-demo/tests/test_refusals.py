"""`-v` says why a QUIC handshake came to nothing."""

import socket

import pytest


def initial(version):
    header = b"\xc0" + version.to_bytes(4, "big") + b"\x08original\x00\x00\x44\x00"
    return header.ljust(1200, b"\x55")


@pytest.mark.parametrize(
    ("datagram", "reason"),
    [
        (initial(0xFF00001D), "QUIC version 0xff00001d is not enabled"),
        (initial(1), r".*PROTOCOL_VIOLATION\): no packet that decrypts"),
    ],
    ids=["version", "junk"],
)
def test_server_says_why(serve, datagram, reason):
    server = serve("-v")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.sendto(datagram, ("127.0.0.1", server.port))
        server.wait_for(f"no connection with .*:{udp.getsockname()[1]}: {reason}")
