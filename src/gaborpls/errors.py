"""Exception and warning classes, and the import of optional dependencies."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """An invalid argument or input file.

    The message is one line that states the cause and, where there is one, the remedy.

    Examples
    --------
    >>> from gaborpls import Gallery, InputError
    >>> try:
    ...     Gallery(metric="l3")
    ... except InputError as error:
    ...     print(error)
    metric must be one of cosine, l1, l2, whitened_cosine, not 'l3'
    """


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


class GaborplsWarning(UserWarning):
    """A result was computed, but may be unreliable or differ from the one requested.

    Pass this class as the `category` of `warnings.simplefilter` to ignore these warnings or to raise them.
    """


def import_extra(module_name: str, extra_name: str) -> ModuleType:
    """Import an optional dependency, or raise an error that gives the command to install it."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This feature requires {error.name}, from the '{extra_name}' extra. "
            f'In a clone of gaborpls, run: pip install ".[{extra_name}]"'
        ) from error
