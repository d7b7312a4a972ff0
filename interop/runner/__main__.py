"""Joins QUIC endpoints through an emulated link, and judges each case from captures and files.

By default hqrt meets itself, and each peer in both roles. The exit status is 1 if anything failed,
and 2 if the runner could not do its work.
"""

import argparse
import datetime
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from runner import controls, host, page, table, tshark
from runner.cases import CASES, GROUPS, MEASUREMENTS, Case
from runner.matrix import Entry, Matrix, Settings
from runner.peers import PEERS, InstallError, Peer
from runner.results import ControlResult, Results, RunResult
from runner.run import Run, Status

_INTERRUPTED = 130


def _names_from(known: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in (names := text.split(",")):
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return names

    return parse


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m runner",
        description=__doc__,
        epilog=f"Peers: {', '.join(PEERS)}. Cases: {', '.join(CASES)}.",
    )
    add = parser.add_argument
    for role in ("client", "server"):
        purpose = f"only these as {role}, against hqrt unless the other role is named too"
        add(f"--{role}", type=_names_from(PEERS), action="extend", metavar="PEERS", help=purpose)
    purpose = f"only these cases, or the groups {', '.join(GROUPS)}; lists take commas"
    add("--case", type=_names_from([*GROUPS, *CASES]), action="extend", help=purpose)
    add("--controls", action="store_true", help="run the negative controls instead")
    jobs = min(2 * (os.cpu_count() or 1), 16)
    add("--jobs", type=_count, default=jobs, metavar="N", help="runs at a time (%(default)s)")
    add("--runs", type=_count, default=5, metavar="N", help="runs of a measurement (%(default)s)")
    purpose = "further options for hqrt-interop, as in --params='--initial-window 10'"
    add("--params", default="", metavar="OPTIONS", help=purpose)
    add("--keep", action="store_true", help="keep the logs of all runs, and not only of failures")
    output = host.TARGET / "interop"
    add("--output", type=Path, default=output, metavar="DIR", help="for results (target/interop)")
    return parser


def select(clients: list[str], servers: list[str], names: list[str]) -> list[Entry]:
    """What to run. An empty list sets no limit."""
    chosen = {case.name for name in names for case in GROUPS.get(name) or [CASES[name]]}
    cases = [case for case in CASES.values() if case.name in chosen or not names]
    pairs: list[tuple[str, str, list[Case]]]
    if clients and servers:
        pairs = [(client, server, cases) for client in clients for server in servers]
    else:
        ours = [("hqrt", peer) for peer in PEERS] + [(peer, "hqrt") for peer in PEERS]
        pairs = [(c, s, cases) for c, s in ours if c in (clients or [c]) and s in (servers or [s])]
    if not clients and not servers:
        # A baseline, measured under the same conditions.
        pairs.append(("quic-go", "quic-go", [case for case in cases if case in MEASUREMENTS]))
    entries = {
        (case.name, client, server): (case, PEERS[client], PEERS[server])
        for client, server, their_cases in pairs
        for case in their_cases
        if case.applies_to(PEERS[client], PEERS[server])
    }
    return list(entries.values())


def _with_params(case: Case, params: str) -> Case:
    client, server = (f"{own} {params}" for own in (case.client_params, case.server_params))
    return replace(case, client_params=client, server_params=server)


def _show_run(done: int, total: int, run: Run, result: RunResult) -> None:
    status = table.paint(f"{result.status.value:11}", result.status, sys.stderr)
    rate = result.facts.get("kbit_per_s")
    detail = f": {result.reason}" if result.reason else f": {rate} kbit/s" if rate else ""
    title = f"{run.case.name}, {run.client.name} to {run.server.name}, {result.seconds} s"
    print(f"[{done:{len(str(total))}}/{total}] {status} {title}{detail}", file=sys.stderr)


def _add_control(results: Results, result: ControlResult) -> None:
    results.controls.append(result)
    word, status = ("caught", Status.PASSED) if result.is_caught else ("MISSED", Status.FAILED)
    mark = table.paint(word, status, sys.stderr)
    print(f"{mark} {result.name}: {result.reason}", file=sys.stderr)


def _prepare(peers: list[Peer]) -> dict[str, str]:
    """Returns the versions of what takes part."""
    if obstacle := host.obstacle():
        raise host.HostError(f"the runner cannot work here: {obstacle}")
    if not host.TUN_LINK.is_file():
        raise host.HostError(f"{host.TUN_LINK} does not exist; run `make interop`, or set TUN_LINK")
    for peer in peers:
        print(f"Preparing {peer.name}.", file=sys.stderr)
        peer.install()
    return {peer.name: peer.version() for peer in peers} | {"tshark": tshark.version()}


def _write(results: Results, output: Path) -> None:
    (output / "results.json").write_text(results.to_json(), encoding="utf-8")
    (output / "matrix.md").write_text(table.markdown(results), encoding="utf-8")
    (output / "index.html").write_text(page.render(results), encoding="utf-8")
    print(f"\n{table.terminal(results, output, sys.stdout)}")
    print(f"Wrote index.html, matrix.md and results.json in {output}")


def _run(options: argparse.Namespace, entries: list[Entry]) -> bool:
    settings = Settings(options.output.resolve(), options.jobs, options.runs, options.keep)
    settings.output.mkdir(parents=True, exist_ok=True)
    wanted = controls.PEERS_NEEDED if options.controls else {p for _, *two in entries for p in two}
    versions = _prepare([peer for peer in PEERS.values() if peer in wanted])
    now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
    results, start = Results(now, versions, is_complete=False), time.monotonic()
    try:
        if options.controls:
            controls.run_all(settings, lambda result: _add_control(results, result))
        else:
            Matrix(settings, results, _show_run).run(entries)
        results.is_complete = True
    finally:
        results.seconds = round(time.monotonic() - start, 1)
        _write(results, settings.output)
    return results.is_good


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.controls and (options.client or options.server or options.case):
        parser.error("--controls has its own pairs and cases")
    entries = select(options.client or [], options.server or [], options.case or [])
    entries = [(_with_params(case, options.params), c, s) for case, c, s in entries]
    if not entries:
        parser.error("none of these cases applies to these pairs")
    # A capture becomes millions of small lists, which the collector would otherwise keep visiting.
    gc.set_threshold(1_000_000)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        return 0 if _run(options, entries) else 1
    except (host.HostError, InstallError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
