"""Calls that follow the manual of a released version must keep their meaning."""

import inspect
import pkgutil
from pathlib import Path

import pytest

SIGNATURE_LINES = (Path(__file__).parent / "fixtures" / "signatures.txt").read_text().splitlines()


@pytest.mark.parametrize("line", SIGNATURE_LINES, ids=lambda line: line.partition("(")[0])
def test_released_parameters_keep_their_names_positions_and_defaults(line):
    name, _, parameter_list = line.partition("(")
    released = inspect.signature(eval(f"lambda {parameter_list[:-1]}: None")).parameters
    actual = inspect.signature(pkgutil.resolve_name(name)).parameters
    actual_names = [name for name in actual if name != "self"]
    for index, expected in enumerate(released.values()):
        assert (actual[expected.name].kind, actual[expected.name].default) == (
            expected.kind,
            expected.default,
        )
        if expected.kind is expected.POSITIONAL_OR_KEYWORD:
            assert actual_names.index(expected.name) == index
    for name in set(actual_names) - set(released):
        assert actual[name].default is not inspect.Parameter.empty
