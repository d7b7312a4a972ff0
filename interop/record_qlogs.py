"""Records other stacks' qlogs under known faults, for the tests of qlog-analysis.

Each fault's cost is read from packet captures, as the difference from a run without it. Run this on
an idle machine, after `make interop`, and name the folder to fill.
"""

import dataclasses
import fcntl
import gzip
import itertools
import json
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner import certificates
from runner.capture import Datagram
from runner.cases import Case
from runner.evidence import Evidence
from runner.peers import PEERS, Peer
from runner.run import Run
from runner.topology import Side

_SLEEP = 0.15
_LOSS = ["loss-detection", "probe-timeout"]
# The start of each folder's name, the client, the server and the case.
_SETS = [
    *(
        (f"{name}/{testcase}", name, name, testcase)
        for name in ("quic-go", "aioquic", "ngtcp2")
        for testcase in ("transfer", "http3")
    ),
    # quinn logs no frames, so its logs need another stack's beside them.
    ("quinn/client", "quinn", "aioquic", "transfer"),
    ("quinn/server", "aioquic", "quinn", "transfer"),
]


class _SleepyRun(Run):
    """A lease makes the server wait when it opens the file, with no change to its code."""

    slept_ms = 0.0

    def make_files(self) -> list[str]:
        names = super().make_files()
        lease = os.open(self.folder / "www" / names[0], os.O_RDWR)
        fcntl.fcntl(lease, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        threading.Thread(target=self._release, args=[lease], daemon=True).start()
        return names

    def _release(self, lease: int) -> None:
        signal.sigwait([signal.SIGIO])
        start = time.monotonic()
        time.sleep(_SLEEP)
        os.close(lease)
        self.slept_ms = 1000 * (time.monotonic() - start)


@dataclass
class _Recording:
    name: str
    evidence: Evidence
    causes: list[str]
    ms: float


def _starts_stream(datagram: Datagram) -> bool:
    """Whether it has the first byte of the first request stream."""
    for packet in datagram.packets:
        offsets = iter(packet.numbers("quic.stream.offset"))
        frames = zip(
            packet.numbers("quic.stream.stream_id"), packet.numbers("quic.stream.off"), strict=True
        )
        if (0, 0) in [
            (stream, next(offsets) if has_offset else 0) for stream, has_offset in frames
        ]:
            return True
    return False


def _first_byte_ms(evidence: Evidence) -> float:
    """-1 if tshark cannot decrypt the capture, which some losses in the handshake lead to."""
    capture = evidence.at_client
    response = next(filter(_starts_stream, capture.sent_by(Side.SERVER)), None)
    return 1000 * (response.time - capture.sent_by(Side.CLIENT)[0].time) if response else -1


def _number_of_first_data(evidence: Evidence, side: Side) -> int:
    return [*map(_starts_stream, evidence.at(side).sent_by(side))].index(True) + 1


def _record(client: Peer, server: Peer, testcase: str, scratch: Path) -> Iterator[_Recording]:
    round_trip = 160 if testcase == "transfer" else 120
    link = f"--delay {round_trip // 2} --rate 1000000 --queue 1000"
    plain = Case("plain", "", [8000], [], testcase, link=link)

    def play(name: str, case: Case, at_least_ms: float = 0) -> Evidence | None:
        """The faster of two, for less noise. Datagrams vary, so a drop can miss its mark."""
        runs = (Run(case, client, server, scratch / f"{name}-{turn}").play() for turn in range(8))
        hits = (run for run in runs if _first_byte_ms(run) >= at_least_ms)
        return min(itertools.islice(hits, 2), key=_first_byte_ms, default=None)

    clean = play("clean", plain)
    if not clean:
        sys.exit(f"{client.name} got no response from {server.name}")
    yield _Recording("clean", clean, ["propagation"], 2 * round_trip)

    def dropping(direction: str, number: int) -> Case:
        return dataclasses.replace(plain, link=f"{link} --drop-to-{direction} {number}")

    faults = {
        "lost-hello": (_LOSS, dropping("server", 1)),
        "lost-server-hello": (_LOSS, dropping("client", _number_of_server_hello(clean))),
        "lost-request": (_LOSS, dropping("server", _number_of_first_data(clean, Side.CLIENT))),
        "lost-response": (_LOSS, dropping("client", _number_of_first_data(clean, Side.SERVER))),
        "long-chain": (
            ["amplification-limit"],
            dataclasses.replace(plain, certificates=certificates.oversized),
        ),
    }
    if testcase == "transfer":
        faults["retry"] = (["retry"], dataclasses.replace(plain, testcase="retry"))
    for name, (causes, case) in faults.items():
        evidence = play(name, case, _first_byte_ms(clean) + round_trip / 4)
        if not evidence:
            print(f"Left out {name}: no capture shows a cost.", file=sys.stderr)
            continue
        yield _Recording(name, evidence, causes, _first_byte_ms(evidence) - _first_byte_ms(clean))

    sleepy = _SleepyRun(plain, client, server, scratch / "sleep")
    evidence = sleepy.play()
    yield _Recording("sleep", evidence, ["application"], sleepy.slept_ms)


def _number_of_server_hello(evidence: Evidence) -> int:
    datagrams = evidence.at_server.sent_by(Side.SERVER)
    return [any(p.has("quic.crypto.offset") for p in d.packets) for d in datagrams].index(True) + 1


def _keep(recording: _Recording, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for side in Side:
        logs = (recording.evidence.folder / str(side) / "qlog").iterdir()
        log = max(logs, key=lambda path: path.stat().st_size)
        (folder / f"{side}{log.suffix}.gz").write_bytes(gzip.compress(log.read_bytes(), mtime=0))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    output, answers = Path(sys.argv[1]), []
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
    for prefix, client, server, testcase in _SETS:
        PEERS[client].install()
        PEERS[server].install()
        with tempfile.TemporaryDirectory() as scratch:
            for recording in _record(PEERS[client], PEERS[server], testcase, Path(scratch)):
                folder = f"{prefix}-{recording.name}"
                _keep(recording, output / folder)
                answer = {
                    "folder": folder,
                    "causes": recording.causes,
                    "ms": round(recording.ms, 1),
                    "ttfb_ms": round(_first_byte_ms(recording.evidence), 1),
                }
                answers.append(json.dumps(answer))
                print(answers[-1], flush=True)
    (output / "answers.jsonl").write_text("\n".join(answers) + "\n")


if __name__ == "__main__":
    main()
