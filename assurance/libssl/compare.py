"""Fails if a test that passes on the stock libssl does not pass on the patched one.

usage: compare.py STOCK.json PATCHED.json, two reports of ssl_test or two of the Go runner
"""

import json
import sys
from collections import Counter
from pathlib import Path

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"


def outcomes(path: Path) -> dict[str, str]:
    report = json.loads(path.read_text())
    if "testsuites" in report:
        return {
            f"{suite['name']}.{test['name']}": (
                FAILED
                if "failures" in test
                else (PASSED if test["result"] == "COMPLETED" else SKIPPED)
            )
            for suite in report["testsuites"]
            for test in suite["testsuite"]
        }
    names = {"PASS": PASSED, "SKIP": SKIPPED}
    return {name: names.get(test["actual"], FAILED) for name, test in report["tests"].items()}


def tally(results: dict[str, str]) -> str:
    counts = Counter(results.values())
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in (PASSED, FAILED, SKIPPED))


def main(stock_report: Path, patched_report: Path) -> int:
    stock, patched = outcomes(stock_report), outcomes(patched_report)
    print(f"{stock_report.stem}: stock {tally(stock)}; patched {tally(patched)}")
    worse = [
        name
        for name in sorted(stock.keys() | patched.keys())
        if patched.get(name) not in (PASSED, stock.get(name))
    ]
    for name in worse:
        print(f"  {name}: {stock.get(name, 'absent')}, then {patched.get(name, 'absent')}")
    # Two runs in which nothing works would agree, too.
    if 10 * Counter(stock.values())[PASSED] <= 9 * len(stock):
        print("  too few tests pass on the stock library for the comparison to mean anything")
        return 1
    return 1 if worse else 0


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
