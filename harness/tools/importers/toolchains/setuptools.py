"""The dependencies that `setup.cfg` and `setup.py` state, read without running anything."""

import ast
import configparser
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from harness.tools.importers.toolchains.base import Folder, Table

_KEYS = {"install_requires": "dependencies", "extras_require": "optional-dependencies"}


def as_a_project(folder: Folder) -> Table | None:
    """They are given in the shape of pyproject.toml. None if a program works them out."""
    project: dict[str, Any] = {}
    with suppress(configparser.Error, SyntaxError, ValueError, RecursionError):
        settings = configparser.ConfigParser(interpolation=None)
        settings.read_string(folder.text("setup.cfg"))
        project["dependencies"] = _lines(settings.get("options", "install_requires", fallback=""))
        extras: Mapping[str, str] = dict(settings).get("options.extras_require", {})
        project["optional-dependencies"] = {name: _lines(extras[name]) for name in extras}
        for node in ast.walk(ast.parse(folder.text("setup.py"))):
            if isinstance(node, ast.keyword) and (node.arg is None or node.arg in _KEYS):
                project[_KEYS.get(node.arg or "", "")] = ast.literal_eval(node.value)
        return Table({"project": project})
    return None


def _lines(text: str) -> list[str]:
    if text.lstrip().startswith("file:"):
        raise ValueError("they lie in another file")
    return [line.strip() for line in text.splitlines() if line.strip()]
