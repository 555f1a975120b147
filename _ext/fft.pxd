# Gabor filtering by FFT: one forward transform per image, then a spectral fold and a small inverse transform per
# filter. `gaborpls.features.folding` computes the sizes and the terms of the fold, and explains the method.
# Complex values are pairs of floats, and row strides count floats. A struct points into the objects in `owned`.
from libc.stdint cimport int64_t
from libc.string cimport memset
from pyfftw.pyfftw cimport FFTW, fftw_exe

from loops cimport LANE_COUNT, FoldTerm, SimdDispatchTable


cdef struct ForwardTransform:
    fftw_exe row_fft, column_fft
    float *image  # its row stride is `column_count`
    float *spectrum
    Py_ssize_t row_count, column_count, spectrum_row_stride


cdef struct InverseTransform:
    fftw_exe column_fft, row_fft
    const FoldTerm *terms
    const int64_t *term_offsets
    const float *profiles
    float *folded_spectrum
    float *response
    Py_ssize_t row_count, row_stride


cdef inline void *get_data_pointer(array) except NULL:
    return <void *> <size_t> array.ctypes.data


cdef inline allocate_zeros(list owned, shape, dtype):
    import pyfftw

    array = pyfftw.zeros_aligned(shape, dtype, n=64)
    owned.append(array)
    return array


cdef inline float *allocate_floats(list owned, Py_ssize_t count) except NULL:
    """The padding is for loops that read or write full vectors."""
    return <float *> get_data_pointer(allocate_zeros(owned, count + LANE_COUNT, "float32"))


cdef inline fftw_exe plan_fft(list owned, source, target, axis, direction) except *:
    """FFTW_ESTIMATE makes results bitwise reproducible between runs."""
    cdef FFTW plan = FFTW(source, target, (axis,), direction, ("FFTW_ESTIMATE",), threads=1)
    owned.append(plan)
    return plan.get_fftw_exe()


cdef inline ForwardTransform plan_forward_transform(list owned, tables, image_rows, row_offset) except *:
    """Only the `image_rows` rows from `row_offset` are transformed, because the others are padding."""
    cdef ForwardTransform transform
    row_count, column_count = tables.period
    half_columns = column_count // 2 + 1
    even_columns = half_columns + half_columns % 2  # FFTW transforms columns in pairs
    image = allocate_zeros(owned, (image_rows, column_count), "float32")
    row_spectra = allocate_zeros(owned, (row_count, tables.half_spectrum_row_stride), "complex64")
    spectrum = allocate_zeros(owned, (row_count, tables.spectrum_row_stride), "complex64")
    image_spectra = row_spectra[row_offset:row_offset + image_rows, :half_columns]
    transform.row_fft = plan_fft(owned, image, image_spectra, 1, "FFTW_FORWARD")
    transform.column_fft = plan_fft(owned, row_spectra[:, :even_columns], spectrum[:, :even_columns], 0, "FFTW_FORWARD")
    transform.image = <float *> get_data_pointer(image)
    transform.spectrum = <float *> get_data_pointer(spectrum)
    transform.row_count = row_count
    transform.column_count = column_count
    transform.spectrum_row_stride = 2 * tables.spectrum_row_stride
    return transform


cdef inline InverseTransform plan_inverse_transform(list owned, tables, sampled_rows, first_sample) except *:
    """Only the `sampled_rows` rows from `first_sample`, a row and a column of the grid, are transformed."""
    cdef InverseTransform transform
    row_count, column_count = tables.grid
    first_row, first_column = first_sample
    even_columns = column_count + column_count % 2
    folded_spectrum = allocate_zeros(owned, (row_count, tables.grid_row_stride), "complex64")
    column_inverses = allocate_zeros(owned, folded_spectrum.shape, "complex64")
    # The extra rows are padding for loops that read full vectors.
    response = allocate_zeros(owned, (sampled_rows + LANE_COUNT, tables.grid_row_stride), "complex64")
    transform.column_fft = plan_fft(
        owned, folded_spectrum[:, :even_columns], column_inverses[:, :even_columns], 0, "FFTW_BACKWARD"
    )
    transform.row_fft = plan_fft(
        owned, column_inverses[first_row:first_row + sampled_rows, :column_count],
        response[:sampled_rows, :column_count], 1, "FFTW_BACKWARD"
    )
    owned.append(tables)
    transform.terms = <const FoldTerm *> get_data_pointer(tables.terms)
    transform.term_offsets = <const int64_t *> get_data_pointer(tables.term_offsets)
    transform.profiles = <const float *> get_data_pointer(tables.profiles)
    transform.folded_spectrum = <float *> get_data_pointer(folded_spectrum)
    transform.response = <float *> get_data_pointer(response) + 2 * <Py_ssize_t> first_column
    transform.row_count = row_count
    transform.row_stride = 2 * tables.grid_row_stride
    return transform


cdef inline void execute_fft(fftw_exe *plan) noexcept nogil:
    plan._fftw_execute(plan._plan, plan._input_pointer, plan._output_pointer)


cdef inline void compute_spectrum(const SimdDispatchTable *simd, ForwardTransform *forward) noexcept nogil:
    """The image's full spectrum. A real FFT gives the left half, and Hermitian symmetry the right half."""
    cdef Py_ssize_t row, mirrored_row
    cdef Py_ssize_t left_columns = forward.column_count // 2 + 1
    cdef Py_ssize_t right_columns = forward.column_count - left_columns
    execute_fft(&forward.row_fft)
    execute_fft(&forward.column_fft)
    for row in range(forward.row_count):
        mirrored_row = forward.row_count - row if row else 0
        simd.copy_reversed_conjugate(
            forward.spectrum + mirrored_row * forward.spectrum_row_stride + 2 * right_columns,
            forward.spectrum + row * forward.spectrum_row_stride + 2 * left_columns, right_columns
        )


cdef inline void apply_filter(const SimdDispatchTable *simd, const ForwardTransform *forward,
                              InverseTransform *inverse, Py_ssize_t filter_index) noexcept nogil:
    """Equation 3 for one filter, at the sampled positions only. The result is in `inverse.response`."""
    cdef Py_ssize_t start = inverse.term_offsets[filter_index]
    cdef Py_ssize_t term_count = inverse.term_offsets[filter_index + 1] - start
    memset(inverse.folded_spectrum, 0, inverse.row_count * inverse.row_stride * sizeof(float))
    simd.fold_spectrum(inverse.terms + start, term_count, forward.spectrum, inverse.profiles, inverse.folded_spectrum)
    execute_fft(&inverse.column_fft)
    execute_fft(&inverse.row_fft)
