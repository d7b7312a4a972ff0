"""Plays many runs, several at a time, and collects their results."""

import contextlib
import itertools
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from runner import host
from runner.cases import MEASUREMENTS, Case
from runner.evidence import Evidence
from runner.peers import Peer
from runner.results import Cell, Results, RunResult
from runner.run import Run, Status, Verdict, rejects_unknown_case
from runner.topology import Side

Entry = tuple[Case, Peer, Peer]


@dataclass(frozen=True)
class Settings:
    output: Path
    jobs: int
    measurement_runs: int = 5
    keeps_all: bool = False


@contextlib.contextmanager
def workers(jobs: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose processes end at once on Ctrl-C."""
    with ThreadPoolExecutor(jobs) as pool:
        try:
            yield pool
        except KeyboardInterrupt:
            host.stop_all()
            raise
        finally:
            pool.shutdown(cancel_futures=True)


class Matrix:
    """`on_result` hears of each run, with the number of runs done and of all runs."""

    def __init__(
        self,
        settings: Settings,
        results: Results,
        on_result: Callable[[int, int, Run, RunResult], None],
    ) -> None:
        self._settings = settings
        self._results = results
        self._on_result = on_result
        self._lock = threading.Lock()
        self._cells: dict[tuple[str, str, str], Cell] = {}
        self._unfit: set[tuple[str, Side]] = set()
        self._unfinished: set[Path] = set()
        self._done = self._total = 0

    def run(self, entries: list[Entry]) -> None:
        for case, client, server in entries:
            key = case.name, client.name, server.name
            self._cells[key] = Cell(*key)
        measured = [case.name for case in MEASUREMENTS]
        tests = [self._new_run(entry) for entry in entries if entry[0].name not in measured]
        measurements = [
            self._new_run(entry, f"-{number + 1}")
            for name in measured
            for number in range(self._settings.measurement_runs)
            for entry in entries
            if entry[0].name == name
        ]
        self._total = len(tests) + len(measurements)
        # The longest first, so that no worker is left with one at the end.
        tests.sort(key=lambda run: (run.case.timeout, sum(run.case.sizes)), reverse=True)
        endpoints = {(client, Side.CLIENT) for _, client, _ in entries}
        endpoints |= {(server, Side.SERVER) for _, _, server in entries}
        try:
            with workers(self._settings.jobs) as pool:
                list(pool.map(lambda endpoint: self._try_unknown_case(*endpoint), endpoints))
                list(pool.map(lambda run: self._judge(run, self._play(run)), tests))
                # In rounds, so that tshark never runs beside a measurement.
                waiting = iter(measurements)
                while batch := list(itertools.islice(waiting, self._settings.jobs)):
                    list(pool.map(self._judge, batch, list(pool.map(self._play, batch))))
        finally:
            self._results.cells = [cell for cell in self._cells.values() if cell.runs]
            for folder in self._unfinished:
                shutil.rmtree(folder, ignore_errors=True)
            for folder in self._settings.output.glob("logs/*"):
                with contextlib.suppress(OSError):
                    folder.rmdir()

    def _new_run(self, entry: Entry, suffix: str = "") -> Run:
        case, client, server = entry
        pair = f"{client.name}_to_{server.name}"
        return Run(*entry, self._settings.output / "logs" / pair / (case.name + suffix))

    def _try_unknown_case(self, peer: Peer, side: Side) -> None:
        folder = self._settings.output / "logs/unknown-case" / f"{peer.name}_{side}"
        self._unfinished.add(folder)
        if not rejects_unknown_case(peer, side, folder):
            self._unfit.add((peer.name, side))
            self._unfinished.remove(folder)

    def _play(self, run: Run) -> Evidence | Verdict:
        for peer, side in ((run.client, Side.CLIENT), (run.server, Side.SERVER)):
            if (peer.name, side) in self._unfit:
                return Verdict(Status.FAILED, f"the {side} does not exit 127 for an unknown case")
        self._unfinished.add(run.folder)
        return run.play()

    def _judge(self, run: Run, played: Evidence | Verdict) -> None:
        verdict = played if isinstance(played, Verdict) else run.judge(played)
        is_wanted = self._settings.keeps_all or verdict.status is Status.FAILED
        is_kept = is_wanted and isinstance(played, Evidence)
        if not is_kept:
            shutil.rmtree(run.folder, ignore_errors=True)
        self._unfinished.discard(run.folder)
        logs = str(run.folder.relative_to(self._settings.output)) if is_kept else None
        seconds = round(run.seconds, 1)
        result = RunResult(verdict.status, verdict.reason, verdict.facts, seconds, run.seed, logs)
        with self._lock:
            self._cells[run.case.name, run.client.name, run.server.name].runs.append(result)
            self._done += 1
            self._on_result(self._done, self._total, run, result)
