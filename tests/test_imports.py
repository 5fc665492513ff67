"""Imports point one way: each part of the package knows only those before it."""

import ast
from pathlib import Path

import pytest

import convolt
from convolt.tasks import TASKS

ROOT = Path(convolt.__file__).parent
ORDER = [
    *("lazy", "display", "errors", "findings", "storage", "machine"),
    *("graph", "nn", "backends", "interchange", "tasks", "data", "migration", "archive"),
    *(
        "training",
        "model",
        "zoo",
        "report",
        "recipes",
        "audit",
        "sklearn",
        "api",
        "cli",
        "__main__",
    ),
]
MODULES = sorted(set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"})


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def part_of(path):
    return path.relative_to(ROOT).parts[0].removesuffix(".py")


def test_each_part_imports_only_from_earlier_ones():
    backwards = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in MODULES
        for name in imports(path)
        if name.startswith("convolt.")
        and ORDER.index(name.split(".")[1]) > ORDER.index(part_of(path))
    ]
    assert backwards == []


@pytest.mark.parametrize("part", ["nn", "backends", "data", "training", "model", "cli"])
def test_no_particular_task_is_known_to(part):
    homes = tuple(f"{task.__module__}." for task in TASKS.values())
    paths = [path for path in MODULES if part_of(path) == part]
    assert [name for path in paths for name in imports(path) if f"{name}.".startswith(homes)] == []
