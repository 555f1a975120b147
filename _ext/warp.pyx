"""Bilinear sampling of an image on an affine grid."""
from libc.stdint cimport uint8_t

ctypedef fused pixel:
    uint8_t
    float


def sample_bilinear(const pixel[:, ::1] image, double complex origin, double complex column_step,
                    double complex row_step, float[:, ::1] out):
    """out[r, c] is the image at x + iy = origin + c column_step + r row_step, clamped to the image's edges."""
    cdef Py_ssize_t r, c, left, right, top, bottom
    cdef Py_ssize_t last_row = image.shape[0] - 1
    cdef Py_ssize_t last_column = image.shape[1] - 1
    cdef double x, y, x_fraction, y_fraction, top_value, bottom_value
    with nogil:
        for r in range(out.shape[0]):
            for c in range(out.shape[1]):
                x = min(max(origin.real + c * column_step.real + r * row_step.real, 0.0), <double> last_column)
                y = min(max(origin.imag + c * column_step.imag + r * row_step.imag, 0.0), <double> last_row)
                left = <Py_ssize_t> x
                top = <Py_ssize_t> y
                right = min(left + 1, last_column)
                bottom = min(top + 1, last_row)
                x_fraction = x - left
                y_fraction = y - top
                top_value = (1 - x_fraction) * image[top, left] + x_fraction * image[top, right]
                bottom_value = (1 - x_fraction) * image[bottom, left] + x_fraction * image[bottom, right]
                out[r, c] = (1 - y_fraction) * top_value + y_fraction * bottom_value
