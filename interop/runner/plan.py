"""What the runner tells the process inside a run's namespaces, and what it hears back."""

from dataclasses import dataclass, field

# The exit status of an endpoint that lacks a case.
UNSUPPORTED = 127


@dataclass(frozen=True)
class Plan:
    folder: str
    link: list[str]
    # An empty command leaves that side out.
    server: list[str]
    client: list[str]
    server_environment: dict[str, str]
    client_environment: dict[str, str]
    # The client is started once for each, with it as REQUESTS. The server restarts in between.
    client_runs: list[str] = field(default_factory=list)
    timeout: float = 60
    has_cross_traffic: bool = False
    has_replay: bool = False


@dataclass
class Outcome:
    client_status: int | None = None
    # Only of a server that ended before it was told to.
    server_status: int | None = None
    # Why the run was cut short.
    trouble: str | None = None
