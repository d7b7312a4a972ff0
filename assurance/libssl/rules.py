"""Compiles boringssl-patches and its tests against another libssl than Cargo's.

usage: rules.py PROGRAM LIBSSL.a [RUSTC_ARGUMENT...]

Cargo cannot swap the library without compiling BoringSSL again, so this calls rustc itself, with
the dependencies that Cargo has built.
"""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CRATE = ROOT / "boringssl-patches"
MESSAGES = ROOT / "target/assure/libssl/cargo/messages.json"
DEPENDENCIES = (
    "boring",
    "boring_sys",
    "fastrand",
    "foreign_types",
    "hex",
    "oqs_sys",
    "thiserror",
    "zeroize",
)


def common_arguments() -> list[str]:
    built = {
        message["target"]["name"]: message
        for message in map(json.loads, MESSAGES.read_text().splitlines())
        if message["reason"] == "compiler-artifact"
    }
    ours = built["boringssl_patches"]
    return [
        f"--edition={ours['target']['edition']}",
        "--cfg=hqrt_test_hooks",
        *(f'--cfg=feature="{feature}"' for feature in ours["features"]),
        f"-Ldependency={Path(ours['filenames'][0]).parent}",
        *(f"--extern={name}={built[name]['filenames'][0]}" for name in DEPENDENCIES),
    ]


def main(program: Path, libssl: Path, extra: list[str]) -> None:
    rustc, library = ["rustc", *common_arguments()], program.with_name("libboringssl_patches.rlib")
    as_library = ["--crate-type=rlib", "--crate-name=boringssl_patches", f"-o{library}"]
    subprocess.run([*rustc, *as_library, str(CRATE / "src/lib.rs")], cwd=ROOT, check=True)
    as_test = [
        "--test",
        f"-o{program}",
        f"--extern=boringssl_patches={library}",
        f"-Lnative={libssl.parent}",
        f"-lstatic:+whole-archive,+verbatim={libssl.name}",
    ]
    tests = str(CRATE / "tests/rules/main.rs")
    subprocess.run([*rustc, *as_test, *extra, tests], cwd=ROOT, check=True)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
