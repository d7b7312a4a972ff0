"""What a run leaves behind to be judged: files, captures and key logs."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from runner import tshark
from runner.capture import Capture
from runner.peers import Peer
from runner.plan import Outcome
from runner.topology import Side


class Failed(Exception):
    """A check's verdict, with its reason."""


class Unsupported(Exception):
    """The verdict on an endpoint that lacks a feature, and has no way to say so."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Failed(reason)


@dataclass
class Evidence:
    folder: Path
    client: Peer
    server: Peer
    outcome: Outcome
    # What the checks find on their way, for the report.
    facts: dict[str, str | float] = field(default_factory=dict)

    def pcap(self, side: Side) -> Path:
        return self.folder / f"sim/trace_node_{'left' if side is Side.CLIENT else 'right'}.pcap"

    def key_log_of(self, side: Side) -> Path | None:
        path = self.folder / str(side) / "keys.log"
        text = path.read_bytes() if path.is_file() else b""
        return path if re.search(rb"(?m)^SERVER_HANDSHAKE_TRAFFIC_SECRET ", text) else None

    @property
    def key_log(self) -> Path | None:
        return self.key_log_of(Side.CLIENT) or self.key_log_of(Side.SERVER)

    @cached_property
    def at_client(self) -> Capture:
        return tshark.read(self.pcap(Side.CLIENT), self.key_log)

    @cached_property
    def at_server(self) -> Capture:
        return tshark.read(self.pcap(Side.SERVER), self.key_log)

    def at(self, side: Side) -> Capture:
        return self.at_client if side is Side.CLIENT else self.at_server


# Raises its verdict, or returns if the run passes.
Check = Callable[[Evidence], None]
