"""Fails if Rust or Python files import each other, directly or round a circle.

A Rust file imports the file that defines a name it uses, whatever re-exports lie between. `mod`
lines, re-exports, comments and test-only code import nothing.
"""

import argparse
import ast
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

RUST = Parser(Language(tree_sitter_rust.language()))
TEST_ONLY = re.compile(r"#\[cfg\((?!not)(.*[(, ])?(test|fuzzing)[,)]")
NOT_CODE = re.compile(r".*(comment|literal|attribute_item)|visibility_modifier")
USES_ITS_NAME = re.compile(r"scoped_|struct_expression")
# In tokens joined by spaces. A lone lowercase word that is not called is a variable or a field.
PATH = re.compile(r"(?<![^.] \. )(?<!:: )\b(\w+(?: :: \w+)+|[A-Z]\w*|\w+(?= [(!] ))")

# The importing file, the imported file, and the name.
Edge = tuple[Path, Path, str]


@dataclass(eq=False)
class Module:
    file: Path
    parent: "Module | None"
    children: dict[str, "Module"] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    aliases: dict[str, list[str]] = field(default_factory=dict)
    globs: list[list[str]] = field(default_factory=list)
    used: list[list[str]] = field(default_factory=list)


def text(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def use_paths(node: Node, prefix: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each name that a `use` tree binds, with its path."""
    if node.type in ("use_list", "scoped_use_list"):
        prefix = prefix + re.findall(r"\w+", text(node.child_by_field_name("path")))
        for child in (node.child_by_field_name("list") or node).named_children:
            yield from use_paths(child, prefix)
    elif not NOT_CODE.fullmatch(node.type):
        source, _, alias = text(node).partition(" as ")
        path = prefix + re.findall(r"\w+|\*", source)
        path = path[:-1] if path[-1] == "self" else path
        yield alias or path[-1], path


def tokens(node: Node, module: Module, folder: Path) -> Iterator[str]:
    """The code under `node`. Its `use` and `mod` items go to `module` instead."""
    is_test_only = False
    for child in node.children:
        name = child.child_by_field_name("name")
        if NOT_CODE.fullmatch(child.type):
            is_test_only |= bool(TEST_ONLY.match(text(child)))
        elif is_test_only:
            is_test_only = False
        elif tree := child.type == "use_declaration" and child.child_by_field_name("argument"):
            for alias, path in use_paths(tree, []):
                if alias == "*":
                    module.globs.append(path[:-1])
                else:
                    module.aliases[alias] = path
                    if not text(child).startswith("pub"):
                        module.used.append(path)
        elif child.type == "mod_item":
            inner = folder / text(name)
            files = [inner.with_suffix(".rs"), inner / "mod.rs"]
            if body := child.child_by_field_name("body"):
                module.children[inner.name] = load(module.file, module, inner, body)
            elif file := next(filter(Path.is_file, files), None):
                module.children[inner.name] = load(file, module, inner)
        elif child.child_count:
            yield from tokens(child, module, folder)
        elif USES_ITS_NAME.match(node.type) or child != node.child_by_field_name("name"):
            yield text(child)


def load(file: Path, parent: Module | None, folder: Path, body: Node | None = None) -> Module:
    module = Module(file, parent)
    body = body or RUST.parse(file.read_bytes()).root_node
    items = (item for item in body.children if item.type != "mod_item")
    module.defined = {text(item.child_by_field_name("name")) for item in items}
    code = " ".join(tokens(body, module, folder))
    module.used += [path.split(" :: ") for path in PATH.findall(code)]
    return module


def definer(module: Module, path: list[str], seen: set[tuple[Module, str]]) -> Module | None:
    """The module that defines the item at `path`. None for a module, or another crate's item."""
    if not path or (module, key := "::".join(path)) in seen or len(path) > 16:
        return None
    seen.add((module, key))
    name, *rest = path
    if name in ("crate", "super") and module.parent:
        return definer(module.parent, path if name == "crate" else rest, seen)
    if name in ("crate", "self"):
        return definer(module, rest, seen)
    if rest and name in module.children:
        return definer(module.children[name], rest, seen)
    if name in module.defined and not (rest and name.islower()):
        return module
    if name in module.aliases:
        return definer(module, module.aliases[name] + rest, seen)
    globs = (glob for glob in module.globs if glob[0] != name)
    return next(filter(None, (definer(module, glob + path, seen) for glob in globs)), None)


def rust_edges(module: Module) -> Iterator[Edge]:
    for path in module.used:
        if found := definer(module, path, set()):
            yield module.file, found.file, next(filter(found.defined.__contains__, path), path[-1])
    for child in module.children.values():
        yield from rust_edges(child)


def python_edges(file: Path) -> Iterator[Edge]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
        folders = [file.parents[level - 1]] if level else file.parents
        for alias in node.names:
            names = [f"{package}.{alias.name}", *([package] if package or level else [])]
            targets = (folder.joinpath(*name.split(".")) for folder in folders for name in names)
            files = (f for t in targets for f in (Path(f"{t}.py"), t / "__init__.py"))
            if found := next(filter(Path.is_file, files), None):
                yield file, found, alias.name


def circles(edges: list[Edge]) -> list[str]:
    """A description of each group of files that all reach one another."""
    imports: dict[Path, dict[Path, set[str]]] = defaultdict(lambda: defaultdict(set))
    for source, target, name in edges:
        if source != target:
            imports[source][target].add(name)

    def reach(file: Path, found: set[Path]) -> set[Path]:
        for target in imports.get(file, {}).keys() - found:
            found.add(target)
            reach(target, found)
        return found

    reached = {file: reach(file, set()) for file in imports}
    groups = {tuple(sorted(b for b in reached[a] if a in reached.get(b, ()))) for a in reached}
    return [
        f"{len(group)} files import each other:"
        + "".join(
            f"\n  {source} -> {target}: {', '.join(sorted(imports[source][target]))}"
            for source in group
            for target in group
            if target in imports[source]
        )
        for group in sorted(filter(None, groups))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="import-circles", description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER", default=[Path()])
    folders = [folder.resolve() for folder in parser.parse_args().folders]
    if missing := [str(folder) for folder in folders if not folder.is_dir()]:
        parser.error(f"no such folder: {', '.join(missing)}")

    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    edges: list[Edge] = []
    for file in map(Path, subprocess.check_output(listing, text=True).split("\0")):
        if file.name in ("lib.rs", "main.rs") and file.is_file():
            edges += rust_edges(load(file, None, file.parent))
        elif file.suffix == ".py" and file.is_file():
            edges += python_edges(file)
    edges = [edge for edge in edges if any(map(edge[0].resolve().is_relative_to, folders))]
    sys.exit("\n".join(circles(edges)) or None)


if __name__ == "__main__":
    main()
