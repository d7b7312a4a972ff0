"""Checks the symbolic models of HQRT with Verifpal. Its search is bounded, so nothing is proved."""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from cases import CASES, CONNECTION_1, Case
from variants import NO_SS_T_AT_THE_CLIENT, honest_run

WORK = Path(__file__).resolve().parents[2] / "target/assure/model"
SECONDS_PER_MODEL = 900

HOLDS, FAILS = "holds", "fails"


@dataclass(frozen=True)
class Verifpal:
    program: Path
    sessions: int

    def surprises(self, name: str, model: str, hold: list[str], fail: list[str]) -> list[str]:
        """Whatever differs from the expected verdicts. Keeps the model and the attack traces."""
        expected = dict.fromkeys(hold, HOLDS) | dict.fromkeys(fail, FAILS)
        path = WORK / f"{name}.vp"
        path.write_text(model + "queries[\n" + "".join(f"    {q}\n" for q in expected) + "]\n")
        try:
            # With a terminal for its output, Verifpal would ask the network for a newer version.
            run = subprocess.run(
                [self.program, "verify", path, f"--sessions={self.sessions}", "--format=json"],
                capture_output=True,
                text=True,
                timeout=SECONDS_PER_MODEL,
            )
        except subprocess.TimeoutExpired:
            return [f"{path.name}: no verdict within {SECONDS_PER_MODEL} s"]
        if not run.stdout:
            return [f"{path.name}: Verifpal ended with status {run.returncode}: {run.stderr}"]
        (report,) = json.loads(run.stdout)["models"]
        if not report["ok"]:
            return [report["error"]]

        results = report["analysis"]["queries"]
        path.with_suffix(".txt").write_text(
            "".join(f"{result['query']}{result['summary']}\n\n" for result in results)
        )
        found = {}
        for result in results:
            search = result["envelope"]
            unbroken = HOLDS if search["exhausted"] else f"is open ({search['summary']})"
            found[result["query"]] = FAILS if result["resolved"] else unbroken
        return [
            f"{path.name}: expected that `{query}` {verdict}, but it {found.get(query, 'is gone')}"
            for query, verdict in expected.items()
            if found.get(query) != verdict
        ]


def secrecy_of(values: str) -> list[str]:
    return [f"confidentiality? {value}" for value in values.split()]


def passes(verifpal: Verifpal, case: Case) -> bool:
    model = case.model()
    surprises = verifpal.surprises(f"{case.name}-honest", *honest_run(model))
    surprises += verifpal.surprises(
        case.name, model, secrecy_of(case.secret), secrecy_of(case.revealed)
    )
    claims = {"secret": case.secret, "revealed": case.revealed}
    summary = "; ".join(f"{kind}: {values}" for kind, values in claims.items() if values)
    print(f"{'WRONG' if surprises else 'ok':5} {case.name:28} {summary}")
    for surprise in surprises:
        print(f"      {surprise}")
    return not surprises


def notices_a_broken_run(verifpal: Verifpal) -> bool:
    """The control for the honest runs: ends that derive different PSKs must be found out."""
    surprises = verifpal.surprises(
        "ends-disagree", *honest_run(NO_SS_T_AT_THE_CLIENT(CONNECTION_1))
    )
    return any("psk_a, psk_as` holds, but it fails" in surprise for surprise in surprises)


def main() -> int:
    parser = argparse.ArgumentParser(prog="assurance/model/run", description=__doc__)
    parser.add_argument("--verifpal", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "--quick", action="store_true", help="one session of each principal, instead of two"
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="the default is all of them")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - {case.name for case in CASES}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")

    WORK.mkdir(parents=True, exist_ok=True)
    verifpal = Verifpal(arguments.verifpal, sessions=1 if arguments.quick else 2)
    if not notices_a_broken_run(verifpal):
        sys.exit(f"The honest run of {WORK / 'ends-disagree.vp'} did not fail as it must.")
    cases = [case for case in CASES if not arguments.cases or case.name in arguments.cases]
    passed = sum(passes(verifpal, case) for case in cases)
    print(
        f"{passed} of {len(cases)} models gave the expected verdicts and finished an honest run "
        f"(sessions of each principal: {verifpal.sessions}). Models and attacks are in {WORK}."
    )
    return int(passed != len(cases))


if __name__ == "__main__":
    sys.exit(main())
