"""Packages whose public names load on first use, so that a command imports only what it needs."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a package whose module `api` lists its names."""

    def attribute(name: str) -> Any:
        if name.isidentifier() and find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        api = import_module(f"{package}.api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
        hint = import_module("convolt.errors").suggestion(name, api.__all__)
        raise AttributeError(f"module {package!r} has no attribute {name!r}{hint}")

    def names() -> list[str]:
        return [*vars(import_module(package)), *import_module(f"{package}.api").__all__]

    return attribute, names
