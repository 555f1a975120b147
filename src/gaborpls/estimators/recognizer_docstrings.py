"""The docstring fragments of `Recognizer`."""

from gaborpls.estimators.base import DocstringTemplate

fill_docstring = DocstringTemplate(
    parameters="""\
preset : {"default", "paper"}, default="default"
    The base configuration. "paper" is the method as published.
method : {"pca", "lda", "kpca", "gda", "pcr", "pls", "kpcr", "kpls"}, optional
    The subspace method.
features : {"gabor", "pixels"}, optional
    The feature type.
size : int, optional
    Side of the aligned crop, in pixels.
illumination : {"none", "histogram", "tan-triggs", "local-contrast"}, optional
    The illumination normalization.
mirror : float, optional
    Weight of the mirrored copy that is added to the features, from 0 to 1.
kernel : {"linear", "poly", "rbf", "fppm"}, optional
    The kernel function.
n_components : int or "auto", optional
    Number of components.
ridge : float, optional
    Regularization of "pls" and "kpls", as a fraction of the mean eigenvalue.
metric : {"cosine", "l1", "l2", "whitened_cosine"}, optional
    The distance between an embedding and a template.
detect : bool, optional
    Whether to detect the faces in photographs, which needs the detect extra, or to use whole images as
    crops. By default the training images decide. Only `identify` uses more than the dominant face.
detector : str or Path, optional
    YuNet's ONNX file. By default `GABORPLS_DETECTOR`, or a download.
min_face_size : int, optional
    The smallest face to detect, as the longer side of its box in pixels. By default 1/80 of the image's
    longer side and at least 24, and faces under a third of the size of the largest may be omitted.
false_alarm : float, default=0.01
    Target FPIR: the fraction of non-mated probes that `identify` reports as known. Needs no refit.
far : float, default=0.001
    Target FAR: the fraction of impostor claims that `verify` accepts. Needs no refit.
memory : float, optional
    Memory budget of a fit in GB, 4 by default. A larger gallery is fitted approximately.
n_jobs : int, optional
    Number of threads. By default `OMP_NUM_THREADS`, or one per core.
client : distributed.Client, optional
    A client whose Dask cluster runs feature extraction, approximate fits and searches.""",
    images="""\
images : ndarray of shape (n_images, height, width), or sequence
    Images of one face each. A sequence may hold arrays, Pillow images or paths, of any sizes.""",
    probes="""\
images : ndarray of shape (n_images, height, width), or sequence
    Probe images. A sequence may hold arrays, Pillow images or paths, of any sizes.""",
    eyes="""\
eyes : array-like of shape (n_images, 4), optional
    Left x, left y, right x and right y in pixels, as seen in the upright image.""",
)
