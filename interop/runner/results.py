"""The results of a matrix, and their JSON form."""

import json
import statistics
from dataclasses import asdict, dataclass, field

from runner.run import Status

# Raised when a field goes or changes its meaning.
FORMAT_VERSION = 1


@dataclass
class RunResult:
    status: Status
    reason: str | None
    facts: dict[str, str | float]
    seconds: float
    seed: int
    # The folder of its logs, if they were kept, from that of the results.
    logs: str | None


@dataclass
class Cell:
    """One case for one pair. A measurement has several runs."""

    case: str
    client: str
    server: str
    runs: list[RunResult] = field(default_factory=list)

    @property
    def worst(self) -> RunResult:
        order = [Status.FAILED, Status.UNSUPPORTED, Status.PASSED]
        return min(self.runs, key=lambda run: order.index(run.status))

    @property
    def rate(self) -> tuple[float, float] | None:
        """The mean and standard deviation of a measurement that passed, in kbit/s."""
        if self.worst.status is not Status.PASSED or "kbit_per_s" not in self.worst.facts:
            return None
        rates = [float(run.facts["kbit_per_s"]) for run in self.runs]
        return statistics.mean(rates), statistics.stdev(rates) if len(rates) > 1 else 0


@dataclass
class ControlResult:
    name: str
    # Whether the check failed for the reason that it should.
    is_caught: bool
    reason: str


@dataclass
class Results:
    started: str
    versions: dict[str, str]
    cells: list[Cell] = field(default_factory=list)
    controls: list[ControlResult] = field(default_factory=list)
    seconds: float = 0
    is_complete: bool = True

    @property
    def failures(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.worst.status is Status.FAILED]

    @property
    def is_good(self) -> bool:
        return not self.failures and all(control.is_caught for control in self.controls)

    def to_json(self) -> str:
        document = {"format_version": FORMAT_VERSION} | asdict(self)
        document["cells"] = [
            {
                "status": cell.worst.status,
                "reason": cell.worst.reason,
                "mean_kbit_per_s": cell.rate and round(cell.rate[0], 1),
                "deviation_kbit_per_s": cell.rate and round(cell.rate[1], 1),
            }
            | asdict(cell)
            for cell in self.cells
        ]
        return json.dumps(document, indent=2) + "\n"
