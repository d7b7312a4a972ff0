"""Lays out what the Makefile compiles. A file that has not changed keeps its time.

assemble.py cargo OUT   copies the libraries that Cargo built, and the stock tree
assemble.py patched OUT lays our overlays and series over the stock tree
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# In order: the library's changes, then those to its test runner and shim.
LAYERS = (ROOT / "boringssl-patches", ROOT / "assurance/runner")
UPSTREAM_PARTS = ("crypto", "include", "ssl", "third_party/googletest", "util", "go.mod", "go.sum")
# The features are those of `cargo test --workspace`, so Cargo compiles no BoringSSL for this alone.
CARGO = (
    "cargo test --workspace --locked --test rules --no-run --message-format=json-render-diagnostics"
)


def files_under(path: Path) -> set[Path]:
    return {file.relative_to(path) for file in path.rglob("*") if file.is_file()}


def copy_if_changed(source: Path, target: Path) -> None:
    content = source.read_bytes()
    if not target.exists() or target.read_bytes() != content:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)


def mirror(source: Path, target: Path) -> None:
    if source.is_file():
        copy_if_changed(source, target)
        return
    wanted = files_under(source)
    if not wanted:
        sys.exit(f"{source} is missing or empty")
    for name in files_under(target) - wanted:
        # assurance/runner/go makes these, which the crate leaves out.
        if not name.name.endswith("_key.pem"):
            (target / name).unlink()
    for name in wanted:
        copy_if_changed(source / name, target / name)


def build_folders(output: bytes) -> dict[str, Path]:
    """Each build script's OUT_DIR, by its package's name."""
    folders = [
        Path(message["out_dir"])
        for message in map(json.loads, output.splitlines())
        if message["reason"] == "build-script-executed"
    ]
    return {folder.parent.name.rsplit("-", 1)[0]: folder for folder in folders}


def take_from_cargo(out: Path) -> None:
    output = subprocess.run(CARGO.split(), cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    (out / "cargo").mkdir(parents=True, exist_ok=True)
    (out / "cargo/messages.json").write_bytes(output)
    built = build_folders(output)
    boring, oqs = built["boring-sys"], built["oqs-sys"]
    for part in UPSTREAM_PARTS:
        mirror(boring / "boringssl" / part, out / "stock/tree" / part)
    mirror(oqs / "include", out / "cargo/include")
    for folder, name in (
        (boring / "build", "libcrypto.a"),
        (boring / "build", "libssl.a"),
        (oqs, "liboqs.a"),
        (built["boringssl-patches"], "libhqrt_ssl.a"),
    ):
        copy_if_changed(next(folder.rglob(name)), out / "cargo" / name)


def patch(out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch) / "tree"
        shutil.copytree(out / "stock/tree", tree)
        # Inside another repository, `git apply` skips every file and succeeds.
        no_repository = os.environ | {"GIT_DIR": str(tree / "no-repository")}
        for layer in LAYERS:
            if (layer / "overlay").exists():
                shutil.copytree(layer / "overlay", tree, dirs_exist_ok=True)
            for change in sorted(layer.glob("series/*.patch")):
                apply = ["git", "apply", "--whitespace=nowarn", str(change)]
                subprocess.run(apply, cwd=tree, env=no_repository, check=True)
        mirror(tree, out / "patched/tree")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["cargo", folder]:
            take_from_cargo(Path(folder))
        case ["patched", folder]:
            patch(Path(folder))
        case _:
            sys.exit(__doc__)
