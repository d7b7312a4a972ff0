"""`tools/import-circles`, on small crates and packages."""

import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).with_name("import_circles.py")

# `a` imports `b`. What `b` says decides whether there is a circle.
CRATE = {
    "src/lib.rs": "mod a; mod b; mod c; pub use a::{A, make}; pub use b::B;",
    "src/a.rs": "use crate::B; pub struct A(B); pub fn make() {}",
    "src/c/mod.rs": "pub fn c() { crate::make() }",
}


@pytest.fixture
def check(tmp_path):
    def run(files, *folders):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
        command = [sys.executable, TOOL, *folders]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return result.returncode, result.stderr

    return run


@pytest.mark.parametrize(
    "code",
    [
        "use crate::A;",
        "use super::{a::{A as Other}};",
        "use crate::a; fn f(_: a::A) {}",
        "use crate::*; fn f() { make() }",
        "pub use crate::a::A; fn f() { A { 0: B }; }",
        "fn f() { assert!(super::make()) }",
        "fn f() { crate::c::c() }",
        "mod inner { use super::super::A; }",
        "#[cfg(not(test))] use crate::A;",
    ],
)
def test_a_rust_circle_fails_and_is_named(check, code):
    status, message = check({**CRATE, "src/b.rs": f"pub struct B; {code}"})
    assert status == 1
    assert "src/a.rs -> src/b.rs: B" in message
    assert "src/b.rs -> " in message


@pytest.mark.parametrize(
    "code",
    [
        "pub use crate::a::A;",
        '/// [`crate::A`]\nconst NAME: &str = "crate::A";',
        "#[cfg(test)] mod tests { use crate::A; }",
        "use crate::*; fn f(make: B) { make.make() }",
        "use other::A;",
    ],
)
def test_control_what_is_no_import_passes(check, code):
    assert check({**CRATE, "src/b.rs": f"pub struct B; {code}"}) == (0, "")


@pytest.mark.parametrize("code", ["from . import a", "from .a import A", "import p.a"])
def test_a_python_circle_fails_in_its_folder_only(check, code):
    package = {"p/__init__.py": "", "p/a.py": "from p.b import B", "q/c.py": "import p.a"}
    assert check({**package, "p/b.py": "import sys"}) == (0, "")
    status, message = check({"p/b.py": code})
    assert status == 1
    assert "p/b.py -> p/a.py" in message
    assert check({}, "q") == (0, "")
    assert check({}, "missing")[0] == 2
