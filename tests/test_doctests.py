"""Run the docstring examples of the installed package."""

import doctest
import importlib
import pkgutil

import pytest

import gaborpls


def find_doctests():
    for module_info in pkgutil.walk_packages(gaborpls.__path__, "gaborpls."):
        if not module_info.name.endswith("__main__"):
            module = importlib.import_module(module_info.name)
            yield from (test for test in doctest.DocTestFinder().find(module) if test.examples)


DOCTESTS = list(find_doctests())


def test_examples_are_found_in_classes_and_methods():
    names = {test.name for test in DOCTESTS}
    assert {"gaborpls.matching.gallery.Gallery", "gaborpls.estimators.gabor.GaborBank.transform"} <= names


@pytest.mark.parametrize("docstring", DOCTESTS, ids=lambda test: test.name)
def test_docstring_examples_give_the_documented_output(docstring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # examples may write files
    assert doctest.DocTestRunner(verbose=False).run(docstring).failed == 0
