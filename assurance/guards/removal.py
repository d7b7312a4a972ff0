"""How a guard is taken out of the source, behind a switch that is read at run time."""

from dataclasses import dataclass
from pathlib import Path


class StaleRemoval(Exception):
    """The source has changed, and a removal no longer fits it."""


@dataclass(frozen=True)
class Removal:
    """One exact substitution, and the tests that must fail while it is switched on."""

    name: str
    guard: str
    # Each pattern matches one file, which holds `old` once. A patch must keep its line count.
    files: tuple[str, ...]
    old: str
    # `REMOVED` stands for the switch. While it is false, `new` does what `old` does.
    new: str
    # PROGRAM::MODULE::TEST
    caught_by: tuple[str, ...]

    @property
    def variable(self) -> str:
        return "HQRT_WITHOUT_" + self.name.upper().replace("-", "_")

    def switch_in(self, path: Path) -> str:
        if path.parts[0] == "boringssl-patches" and path.suffix != ".rs":
            return f'(getenv("{self.variable}") != nullptr)'
        return f'std::env::var_os("{self.variable}").is_some()'


def edited_sources(root: Path, removals: list[Removal]) -> dict[Path, str]:
    """The text of each file that `removals` change, by relative path. Writes nothing."""
    sources: dict[Path, str] = {}
    faults = []
    for removal in removals:
        for pattern in removal.files:
            paths = [path.relative_to(root) for path in root.glob(pattern)]
            if len(paths) != 1:
                faults.append(f"{removal.name}: {len(paths)} files match {pattern}")
                continue
            (path,) = paths
            source = sources.get(path) or (root / path).read_text()
            if (count := source.count(removal.old)) != 1:
                faults.append(f"{removal.name}: {path} holds {removal.old!r} {count} times")
                continue
            new = removal.new.replace("REMOVED", removal.switch_in(path))
            sources[path] = source.replace(removal.old, new)
    if faults:
        raise StaleRemoval("\n".join(faults))
    return sources
