"""The addresses and names of the QUIC Interop Runner. They exist only in a run's namespaces."""

from enum import Enum


class Side(Enum):
    CLIENT = ("193.167.0.100", "fd00:cafe:cafe::100")
    SERVER = ("193.167.100.100", "fd00:cafe:cafe:100::100")

    def __init__(self, ipv4: str, ipv6: str) -> None:
        self.ipv4 = ipv4
        self.ipv6 = ipv6

    def __str__(self) -> str:
        return self.name.lower()


PORT = 443
PROBE_ADDRESS = "193.167.100.2"
TCP_RECEIVER = "193.167.0.90"
TCP_SENDER = "193.167.100.110"
# Below the ports that Linux hands out, so that no client has it.
REPLAY_PORT = 30001

SERVER_NAMES = {
    "server": [Side.SERVER.ipv4],
    "server4": [Side.SERVER.ipv4],
    "server6": [Side.SERVER.ipv6],
    "server46": [Side.SERVER.ipv4, Side.SERVER.ipv6],
}
