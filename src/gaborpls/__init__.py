"""Face recognition from few images with Gabor features, and kernel partial least squares.

Names are imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gaborpls.errors import (
        GaborplsWarning,  # noqa: F401
        InputError,  # noqa: F401
    )
    from gaborpls.estimators.classifiers import *  # noqa: F403
    from gaborpls.estimators.cross_validation import KernelPLSCV  # noqa: F401
    from gaborpls.estimators.gabor import GaborBank  # noqa: F401
    from gaborpls.estimators.recognizer import Recognizer  # noqa: F401
    from gaborpls.estimators.regression import KernelPLS  # noqa: F401
    from gaborpls.matching.gallery import Gallery  # noqa: F401
    from gaborpls.subspace.kernels import (
        centre,  # noqa: F401
        gram,  # noqa: F401
    )

_CLASSIFIER_METHODS = "PCA", "LDA", "KernelPCA", "GDA", "PCR", "PLS", "KernelPCR", "KernelPLS"
_EXPORT_MODULES = {
    "GaborBank": "estimators.gabor",
    "GaborplsWarning": "errors",
    "Gallery": "matching.gallery",
    "InputError": "errors",
    "KernelPLS": "estimators.regression",
    "KernelPLSCV": "estimators.cross_validation",
    "Recognizer": "estimators.recognizer",
    "centre": "subspace.kernels",
    "gram": "subspace.kernels",
    **{f"{method}Classifier": "estimators.classifiers" for method in _CLASSIFIER_METHODS},
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("gaborpls")
    if name == "reference":
        return import_module("gaborpls.reference")
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'gaborpls' has no attribute {name!r}")
    return getattr(import_module(f"gaborpls.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
