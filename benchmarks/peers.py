"""Baseline implementations with other libraries, each with the fastest parameters found."""

import cv2
import numpy as np
import scipy.fft
from ikpls.numpy import PLS

from gaborpls import reference
from gaborpls._utils.filtering import build_gaussian_matrix
from gaborpls._utils.threads import get_thread_count
from gaborpls.features.gabor_config import GaborConfig
from gaborpls.features.gabor_plan import POOL_WIDTH


class ScipyGabor:
    """Full-size float32 FFTs, with precomputed filter spectra."""

    def __init__(self, shape, config=None):
        self.config = config = config or GaborConfig()
        parameters = config.n_scales, config.n_orientations, config.f_max, config.gamma, config.eta
        self.spectra = reference.gabor_spectra(shape, *parameters).astype(np.complex64)

    def compute_magnitudes(self, image):
        height, width = image.shape
        row_stride, column_stride = self.config.strides
        products = scipy.fft.fft2(image, self.spectra.shape[1:]) * self.spectra
        responses = scipy.fft.ifft2(products, overwrite_x=True, workers=get_thread_count(None))
        rows = slice(row_stride // 2, height, row_stride)
        columns = slice(column_stride // 2, width, column_stride)
        return np.abs(responses[:, rows, columns])

    def extract_paper_features(self, images):
        return np.array([reference.standardise(self.compute_magnitudes(image)).ravel() for image in images])

    def extract_pooled_features(self, images):
        """Apply inhibition, square roots, pooling and per-scale standardization, as in the default preset."""
        sampled_shape = self.config.get_sampled_shape(images.shape[1:])
        row_pooling, column_pooling = (
            build_gaussian_matrix(length, POOL_WIDTH * step, step)
            for length, step in zip(sampled_shape, self.config.pool_steps, strict=True)
        )
        features = []
        for image in images:
            magnitudes = self.compute_magnitudes(image)
            norms = np.sqrt(np.square(magnitudes).sum(axis=0))
            inhibited = magnitudes / np.sqrt(norms + norms.mean() / 10)
            pooled = row_pooling @ np.sqrt(inhibited) @ column_pooling.T
            features.append(reference.standardise(pooled.reshape(self.config.n_scales, 1, -1)).ravel())
        return np.array(features)


class OpenCvGabor:
    """`filter2D`, with each scale's kernels truncated at four standard deviations."""

    def __init__(self):
        config = GaborConfig()
        self.kernel_pairs = [
            [np.ascontiguousarray(part, np.float32) for part in (kernel.real, kernel.imag)]
            for scale, frequency in enumerate(config.frequencies)
            for kernel in config.filters(round(4 / frequency))[scale]
        ]

    def extract_paper_features(self, images):
        def compute_magnitude(image, kernel_pair):
            real, imaginary = (
                cv2.filter2D(image, -1, kernel, borderType=cv2.BORDER_CONSTANT)[2::4, 4::8]
                for kernel in kernel_pair
            )
            return np.hypot(real, imaginary)

        magnitudes = [[compute_magnitude(image, pair) for pair in self.kernel_pairs] for image in images]
        return reference.standardise(np.array(magnitudes)).reshape(len(images), -1)


def fit_ikpls(K_centered, Y, n_components, algorithm):
    model = PLS(algorithm, scale_X=False, scale_Y=False)
    model.fit(K_centered, Y, n_components)
    return model


def identify_probes(gallery_images, labels, probe_images, n_components):
    """Run the paper's pipeline with SciPy, float32 BLAS and ikpls. ikpls omits step 6 of the paper's PLS."""
    bank = ScipyGabor(gallery_images.shape[1:])

    def extract_features(images):
        return bank.extract_paper_features(reference.standardise(images.astype(np.float32)))

    def apply_fppm(products):
        return np.copysign(np.abs(products) ** np.float32(0.9), products).astype(np.float64)

    X = extract_features(gallery_images)
    K = apply_fppm(X @ X.T)
    K_probes = apply_fppm(extract_features(probe_images) @ X.T)
    Y = reference.indicators(labels)
    coefficients = fit_ikpls(reference.centre(K), Y, n_components, algorithm=2).B[-1]
    templates = Y.T @ (reference.centre(K) @ coefficients)
    probe_embeddings = reference.centre(K_probes, K) @ coefficients
    return np.unique(labels)[reference.distances(probe_embeddings, templates).argmin(axis=1)]


OPENCV_RECOGNIZERS = {
    "OpenCV Eigenfaces": cv2.face.EigenFaceRecognizer_create,
    "OpenCV Fisherfaces": cv2.face.FisherFaceRecognizer_create,
    "OpenCV LBPH": cv2.face.LBPHFaceRecognizer_create,
}


def predict_with_opencv(recognizer_name, gallery_images, class_indices, probe_images):
    recognizer = OPENCV_RECOGNIZERS[recognizer_name]()
    recognizer.train(list(gallery_images), class_indices.astype(np.int32))
    return np.array([recognizer.predict(probe)[0] for probe in probe_images])
