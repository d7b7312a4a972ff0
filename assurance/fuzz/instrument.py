"""Builds fuzzers on stable Rust, from the dependencies that `cargo test` uses.

cargo-fuzz or RUSTFLAGS would compile BoringSSL and every dependency again. So this calls rustc
itself, for the one crate whose parsers a target checks, with coverage counters.

A package with a `tests/fuzzing` is compiled as it ships. In any other, the checks are unit-test
modules, so it needs `cfg(test)`, and its logic must then not depend on that.
"""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

COVERAGE = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
]
PROFILE = ["-Copt-level=1", "-Cdebug-assertions", "-Coverflow-checks", "-Cdebuginfo=0"]

Json = dict[str, Any]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def libfuzzer() -> list[Path]:
    """libFuzzer, and its hooks that show it what `memcmp` compares."""
    if shutil.which("clang"):
        folder = Path(output_of("clang", "-print-resource-dir").strip()) / "lib"
        machine = os.uname().machine
        for pattern in (f"*/libclang_rt.fuzzer_no_main-{machine}.a", f"{machine}*/*_no_main.a"):
            for archive in folder.glob(pattern):
                return [archive, archive.with_name(archive.name.replace("no_main", "interceptors"))]
    raise SystemExit("libFuzzer is missing. On Debian: apt install clang libclang-rt-dev")


def refuse_test_variants(sources: Path) -> None:
    """Stops if `cfg(test)` would do more to these sources than add modules."""
    adds_a_module = r"#\[cfg\(test\)]\s*(#\[.*]\s*)*(pub\S* )?mod "
    for source in sources.rglob("*.rs"):
        rest = re.sub(adds_a_module, "", source.read_text())
        if found := re.search(r"\bcfg(!|_attr)?\([^\]{;]*(?<![\w\"-])test(?![\w\"-]).*", rest):
            raise SystemExit(
                f"{source}: the fuzzer would not run what ships, because of {found[0]}"
            )


@dataclass
class Workspace:
    """What Cargo says about its packages, and about what it has built."""

    metadata: Json
    messages: list[Json]

    @classmethod
    def built(cls) -> "Workspace":
        host = output_of("rustc", "--print=host-tuple").strip()
        metadata = output_of(
            "cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={host}"
        )
        messages = output_of(
            *("cargo", "build", "--workspace", "--all-targets", "--locked"),
            "--message-format=json-render-diagnostics",
        )
        return cls(json.loads(metadata), [json.loads(line) for line in messages.splitlines()])

    def instrument(self, name: str, folder: Path) -> Path:
        """Compiles a package with its checks, and returns the library that holds the checks."""
        package = self._package(name)
        target = min(
            package["targets"], key=lambda target: target["kind"] not in (["lib"], ["bin"])
        )
        checks = next((test for test in package["targets"] if test["name"] == "fuzzing"), None)
        if checks is None:
            refuse_test_variants(Path(target["src_path"]).parent)
            return self._compile(package, target, folder, ["--cfg=test"])
        library = self._compile(package, target, folder, [])
        return self._compile(package, checks, folder, [f"--extern={target['name']}={library}"])

    def _compile(self, package: Json, target: Json, folder: Path, extra: list[str]) -> Path:
        library = folder / f"lib{target['name']}_instrumented.rlib"
        environment = {
            "CARGO_MANIFEST_DIR": str(Path(package["manifest_path"]).parent),
            "CARGO_PKG_NAME": package["name"],
            "CARGO_PKG_VERSION": package["version"],
            "CARGO_PKG_DESCRIPTION": package["description"],
        }
        node = next(n for n in self.metadata["resolve"]["nodes"] if n["id"] == package["id"])
        conditions = [f'feature="{feature}"' for feature in node["features"]]
        for script in self._said("build-script-executed", package["id"]):
            environment["OUT_DIR"] = script["out_dir"]
            conditions += script["cfgs"]
        arguments = [*extra, *(f"--cfg={condition}" for condition in conditions)]
        for dependency in node["deps"]:
            if any(kind["kind"] != "build" for kind in dependency["dep_kinds"]):
                arguments.append(f"--extern={dependency['name']}={self._file(dependency['pkg'])}")
        self._rustc(
            [target["src_path"], f"--edition={target['edition']}", f"-o{library}", *arguments]
            + ["--crate-type=rlib", f"--crate-name={target['name']}", "-Cmetadata=instrumented"]
            + ["--cap-lints=allow", f"-Cincremental={folder / 'incremental'}", *COVERAGE],
            environment,
        )
        return library

    def link(self, library: Path, parsers: list[str], program: Path) -> None:
        source = program.with_suffix(".rs")
        symbols = ", ".join(f"fuzz_parser_{parser}" for parser in parsers)
        source.write_text(f"{(HERE / 'driver.rs').read_text()}\nparsers!({symbols});\n")
        harness = self._file(self._package("fuzz-harness")["id"])
        scripts = [m for m in self.messages if m["reason"] == "build-script-executed"]
        self._rustc(
            [str(source), "--edition=2024", f"-o{program}", "-Cstrip=debuginfo"]
            + [f"--extern=subject={library}", f"--extern=fuzz_harness={harness}"]
            + [f"-Ldependency={library.parent}"]
            + [f"-L{path}" for script in scripts for path in script["linked_paths"]]
            + [f"-Clink-arg={item}" for item in ["-Wl,--whole-archive", *libfuzzer()]]
            + [f"-Clink-arg={item}" for item in ["-Wl,--no-whole-archive", "-lstdc++", "-lc"]],
            {},
        )

    def _rustc(self, arguments: list[str], environment: dict[str, str]) -> None:
        dependencies = Path(self.metadata["target_directory"]) / "debug/deps"
        command = ["rustc", *PROFILE, f"-Ldependency={dependencies}", *arguments]
        subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True)

    def _package(self, name: str) -> Json:
        packages: list[Json] = self.metadata["packages"]
        return next(package for package in packages if package["name"] == name)

    def _said(self, reason: str, package: str) -> list[Json]:
        return [m for m in self.messages if m["reason"] == reason and m["package_id"] == package]

    def _file(self, package: str) -> Path:
        """A dependency's library. The copy that is built for build scripts is not optimised."""
        artifacts = [
            artifact
            for artifact in self._said("compiler-artifact", package)
            if {"lib", "rlib", "proc-macro"} & set(artifact["target"]["kind"])
            and not artifact["profile"]["test"]
        ]
        files = max(artifacts, key=lambda artifact: artifact["profile"]["opt_level"])["filenames"]
        beside_metadata = (Path(f).with_suffix(".rlib") for f in files if f.endswith(".rmeta"))
        return next(beside_metadata, Path(files[0]))
