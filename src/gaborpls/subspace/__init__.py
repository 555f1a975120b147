"""Kernels, their eigendecomposition, and the subspace methods that use it.

`spectrum` holds centered training data and decomposes it on demand. `pls`, `solvers` and `nystrom` compute
the weights of a `Projection` from a `Spectrum`. Nothing here imports scikit-learn.
"""
