"""The matrix as a table, for the terminal and in Markdown."""

import os
from pathlib import Path
from typing import TextIO

from runner.cases import GROUPS, Case
from runner.results import Cell, Results
from runner.run import Status

LEGEND = "n/s: an endpoint does not support the case. Blank: not run, or not for this pair."

_WORDS = {Status.PASSED: "pass", Status.FAILED: "FAIL", Status.UNSUPPORTED: "n/s"}
_COLOURS = {Status.PASSED: "32", Status.FAILED: "1;31", Status.UNSUPPORTED: "2"}

Row = tuple[Case, list[Cell | None]]


def pairs(results: Results) -> list[tuple[str, str]]:
    """The columns, as client and server."""
    return list(dict.fromkeys((cell.client, cell.server) for cell in results.cells))


def sections(results: Results) -> dict[str, list[Row]]:
    cells = {(cell.case, cell.client, cell.server): cell for cell in results.cells}
    columns = pairs(results)
    found: dict[str, list[Row]] = {}
    for title, cases in GROUPS.items():
        for case in cases:
            if any(row := [cells.get((case.name, *pair)) for pair in columns]):
                found.setdefault(title, []).append((case, row))
    return found


def label(cell: Cell | None) -> str:
    if cell and cell.rate:
        mean, deviation = cell.rate
        return f"{mean:,.0f} ±{deviation:,.0f}" if len(cell.runs) > 1 else f"{mean:,.0f}"
    return _WORDS[cell.worst.status] if cell else ""


def tally(results: Results) -> str:
    statuses = [cell.worst.status for cell in results.cells]
    parts = [f"{statuses.count(status)} {status.value}" for status in Status if statuses]
    if results.controls:
        caught = sum(control.is_caught for control in results.controls)
        parts.append(f"{caught} of {len(results.controls)} controls caught")
    ending = "" if results.is_complete else ", and then cut short"
    return f"{', '.join(parts) or 'Nothing finished'} in {results.seconds:.0f} s{ending}."


def paint(text: str, status: Status, stream: TextIO) -> str:
    has_colour = stream.isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[{_COLOURS[status]}m{text}\x1b[0m" if has_colour else text


def terminal(results: Results, output: Path, stream: TextIO) -> str:
    lines = []
    if columns := pairs(results):
        name_width = max(len("server"), *(len(cell.case) for cell in results.cells))
        width = 2 + max(len(text) for c in results.cells for text in (label(c), c.client, c.server))
        for title, names in zip(("client", "server"), zip(*columns, strict=True), strict=True):
            lines.append(title.rjust(name_width) + "".join(name.rjust(width) for name in names))
        for rows in sections(results).values():
            lines.append("")
            for case, cells in rows:
                line = case.name.ljust(name_width)
                for cell in cells:
                    text = label(cell).rjust(width)
                    line += paint(text, cell.worst.status, stream) if cell else text
                lines.append(line.rstrip())
        lines += ["", LEGEND, ""]
    for cell in results.failures:
        lines.append(f"{cell.case}, {cell.client} to {cell.server}: {cell.worst.reason}")
        lines += [f"    {output / cell.worst.logs}"] if cell.worst.logs else []
    return "\n".join([*lines, tally(results)])


def markdown(results: Results) -> str:
    columns = [f"{client} → {server}" for client, server in pairs(results)]
    rows = [["Case (client → server)", *columns], ["---", *[":-:"] * len(columns)]]
    for section in sections(results).values():
        rows += [[case.name, *map(label, cells)] for case, cells in section]
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{table}\n{LEGEND} Rates are in kbit/s.\n\nVersions: {versions}.\n"
