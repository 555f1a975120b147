"""Validate the docstrings of the installed package's public API with numpydoc.

`numpydoc lint` works per file, so it cannot tell the public API from internal names or follow inheritance.
"""

import inspect
import pkgutil
import sys
import tomllib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from numpydoc.validate import validate

import gaborpls

PROJECT_DIRECTORY = Path(__file__).parent.parent
RESULT_CLASSES = ["gaborpls.pipeline.decisions.Identification", "gaborpls.pipeline.decisions.Verification"]


def list_public_names() -> Iterator[str]:
    """Yield the top-level names, the result classes, their methods, and the submodules' pinned functions."""
    for name in [f"gaborpls.{name}" for name in gaborpls.__all__] + RESULT_CLASSES:
        yield name
        public_object = pkgutil.resolve_name(name)
        if inspect.isclass(public_object):
            yield from (f"{name}.{method_name}" for method_name in list_public_methods(public_object))
    for signature in (PROJECT_DIRECTORY / "tests/fixtures/signatures.txt").read_text().splitlines():
        if signature.startswith("gaborpls."):
            yield signature.partition("(")[0].replace(":", ".")


def list_public_methods(cls: type) -> Iterator[str]:
    """Yield the public methods and properties that this package defines, excluding scikit-learn's."""
    for name, member in inspect.getmembers(cls):
        function = member.fget if isinstance(member, property) else member
        is_method = inspect.isroutine(function) or isinstance(function, cached_property)
        if (
            is_method
            and not name.startswith("_")
            and getattr(function, "__module__", "").startswith("gaborpls")
        ):
            yield name


def main() -> int:
    project = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())
    checks = project["tool"]["numpydoc_validation"]["checks"]
    failures = [
        f"{name}: {code} {message}"
        for name in list_public_names()
        for code, message in validate(name)["errors"]
        if code in checks
    ]
    print("\n".join(failures) or "All public docstrings are valid.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
