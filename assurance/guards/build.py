"""Builds the test programs from a copy of the checkout, with every removal compiled in."""

import json
import shutil
import subprocess
from pathlib import Path

# The test programs, and the packages that they run in.
PACKAGES = {"rules": "boringssl-patches", "stack": "quic-hqrt"}

# Few tests run, so compiling is most of the cost. Dependencies keep their profile and stay fresh.
UNOPTIMISED = ["quic-hqrt", "quiche-patches", "boringssl-patches"]


def output_of(command: list[str], folder: Path) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def mirror(root: Path, tree: Path, edited: dict[Path, str]) -> None:
    """Makes `tree` hold the checkout's files. One that is already right keeps its time."""
    listed = output_of(["git", "ls-files", "-z", "-co", "--exclude-standard"], root)
    paths = {Path(name) for name in listed.split("\0") if (root / name).is_file()}
    for copy in tree.rglob("*"):
        if copy.is_file() and copy.relative_to(tree) not in paths:
            copy.unlink()
    for path in paths:
        contents = edited[path].encode() if path in edited else (root / path).read_bytes()
        copy = tree / path
        if not copy.exists() or copy.read_bytes() != contents:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(contents)


def seed(root: Path, target: Path) -> None:
    """Copies what the checkout has built of its dependencies, which spares building BoringSSL."""
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    metadata = json.loads(output_of(command, root))
    built = Path(metadata["target_directory"]) / "debug"
    if target.exists() or not built.exists():
        return
    members = {package["name"] for package in metadata["packages"]}
    units = [unit.name.rpartition("-") for unit in built.glob(".fingerprint/*")]
    hashes = {unit_hash for package, _, unit_hash in units if package not in members}
    partial = target.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    # Fingerprints first, so that none vouches for a file that was being written.
    for folder in [".fingerprint", "build", "deps"]:
        destination = partial / "debug" / folder
        destination.mkdir(parents=True)
        for entry in (built / folder).iterdir():
            if entry.name.split(".")[0].rpartition("-")[2] not in hashes:
                continue
            if entry.is_dir():
                shutil.copytree(entry, destination / entry.name, symlinks=True)
            else:
                shutil.copy2(entry, destination)
    partial.rename(target)


def compile_tests(tree: Path, target: Path) -> dict[str, Path]:
    """Returns the test programs by name."""
    # The whole workspace is selected, or the dependencies would get other features.
    command = ["cargo", "test", "--workspace", "--locked", "--no-run"]
    command += ["--message-format=json-render-diagnostics", f"--target-dir={target}"]
    command += [f"--test={program}" for program in PACKAGES]
    command += [f"--config=profile.dev.package.{name}.opt-level=0" for name in UNOPTIMISED]
    messages = [json.loads(line) for line in output_of(command, tree).splitlines()]
    return {
        message["target"]["name"]: Path(message["executable"])
        for message in messages
        if message.get("executable")
    }
