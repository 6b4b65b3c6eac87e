"""Write a new plugin package from the files in `templates`."""

import re
from pathlib import Path
from string import Template

from choroidkit.errors import UsageError
from choroidkit.plugin.registry import get_registry

_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"


def write_plugin(name: str, parent_directory: Path) -> Path:
    """Write the package `choroidkit-NAME` into `parent_directory`, and return its path."""
    name = name.removeprefix("choroidkit-")
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise UsageError(f"'{name}': a plugin's name is lower-case letters, digits and hyphens")
    if any(name in (entry.step.name, entry.plugin) for entry in get_registry().entries):
        raise UsageError(f"'{name}' is taken by an installed plugin; choose another name")
    package_directory = parent_directory / f"choroidkit-{name}"
    if package_directory.exists():
        raise UsageError(f"{package_directory}: exists already")
    snake_name = name.replace("-", "_")
    substitutions = {
        "name": name,
        "snake": snake_name,
        "title": snake_name.title().replace("_", ""),
    }
    file_names = {
        "pyproject.toml.txt": "pyproject.toml",
        "plugin.py.txt": f"choroidkit_{snake_name}.py",
        "test_plugin.py.txt": f"test_{snake_name}.py",
    }
    package_directory.mkdir()
    for template, file_name in file_names.items():
        text = Template((_TEMPLATE_DIRECTORY / template).read_text(encoding="utf-8")).substitute(
            substitutions
        )
        (package_directory / file_name).write_text(text, encoding="utf-8")
    return package_directory
