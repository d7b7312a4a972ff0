"""Removes each guard in turn, in a copy of the checkout, and sees the named tests fail."""

import argparse
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import build
from removal import Removal, StaleRemoval, edited_sources
from removals import ORDINARY_CONNECTION, REMOVALS

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "target/assure/guards"
SECONDS_PER_TEST = 300


@dataclass(frozen=True)
class Programs:
    paths: dict[str, Path]

    def outcome(self, test: str, removal: Removal | None) -> str:
        """Only "failed" counts as catching a removal: a crash or a hang asserts nothing."""
        program, name = test.split("::", 1)
        switches = {each.variable for each in REMOVALS}
        environment = {key: value for key, value in os.environ.items() if key not in switches}
        if removal:
            environment[removal.variable] = "1"
        log = WORK / "logs" / (removal.name if removal else "control") / f"{test}.txt"
        log.parent.mkdir(parents=True, exist_ok=True)
        try:
            with log.open("w") as output:
                subprocess.run(
                    [self.paths[program], "--exact", name],
                    cwd=WORK / "tree" / build.PACKAGES[program],
                    env=environment,
                    stdout=output,
                    stderr=output,
                    timeout=SECONDS_PER_TEST,
                )
        except subprocess.TimeoutExpired:
            return "timed out"
        report = log.read_text(errors="replace")
        if " 1 passed; 0 failed" in report:
            return "passed"
        return "failed" if " 0 passed; 1 failed" in report else "crashed or did not run"


def named_tests(removals: list[Removal]) -> list[str]:
    return sorted(
        {ORDINARY_CONNECTION, *(test for removal in removals for test in removal.caught_by)}
    )


def is_in_source(test: str) -> bool:
    program, module, name = test.split("::")
    path = ROOT / build.PACKAGES[program] / "tests" / program / f"{module}.rs"
    return path.exists() and f"fn {name}(" in path.read_text()


def is_caught(programs: Programs, removal: Removal) -> bool:
    print(f"{removal.name} ({removal.guard})")
    faults = 0
    for test in removal.caught_by:
        outcome = programs.outcome(test, removal)
        print(f"    caught by {test}" if outcome == "failed" else f"    MISSED: {test} {outcome}")
        faults += outcome != "failed"
    if (outcome := programs.outcome(ORDINARY_CONNECTION, removal)) != "passed":
        print(f"    BREAKS MORE THAN THE GUARD: {ORDINARY_CONNECTION} {outcome}")
        faults += 1
    return faults == 0


def check(programs: Programs, removals: list[Removal]) -> int:
    tests = named_tests(removals)
    for test in tests:
        if (outcome := programs.outcome(test, None)) != "passed":
            sys.exit(f"With no guard removed, {test} {outcome}. See {WORK / 'logs/control'}.")
    print(f"Control: with no guard removed, all {len(tests)} tests pass.")
    caught = sum(is_caught(programs, removal) for removal in removals)
    print(f"{caught} of {len(removals)} removals were caught. The logs are in {WORK / 'logs'}.")
    return int(caught != len(removals))


def main() -> int:
    parser = argparse.ArgumentParser(prog="assurance/guards/run", description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="only check that the removals and test names still fit"
    )
    parser.add_argument("guards", nargs="*", metavar="GUARD", help="the default is all of them")
    arguments = parser.parse_args()
    if unknown := set(arguments.guards) - {removal.name for removal in REMOVALS}:
        parser.error(f"no such guard: {', '.join(sorted(unknown))}")

    try:
        edited = edited_sources(ROOT, REMOVALS)
    except StaleRemoval as stale:
        sys.exit(f"{stale}\nBring assurance/guards/removals.py up to date.")
    if missing := [test for test in named_tests(REMOVALS) if not is_in_source(test)]:
        sys.exit(f"assurance/guards/removals.py names tests that are gone: {', '.join(missing)}")
    if arguments.quick:
        print(f"All {len(REMOVALS)} removals apply and their tests exist. None was run.")
        return 0

    build.mirror(ROOT, WORK / "tree", edited)
    build.seed(ROOT, WORK / "target")
    programs = Programs(build.compile_tests(WORK / "tree", WORK / "target"))
    chosen = [each for each in REMOVALS if not arguments.guards or each.name in arguments.guards]
    return check(programs, chosen)


if __name__ == "__main__":
    sys.exit(main())
