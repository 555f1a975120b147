"""Gabor features of images of any shape, at one sampling rate. `gaborpls.features.gabor_plan` has the tables."""
from cython.parallel cimport prange
from libc.math cimport sqrt
from libc.stdint cimport uint8_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from blas cimport gemm, make_column_major, make_row_major
from fft cimport (ForwardTransform, InverseTransform, allocate_floats, apply_filter, compute_spectrum,
                  plan_forward_transform, plan_inverse_transform)
from loops cimport SimdDispatchTable, get_dispatch_table
from parallel cimport InterruptState, create_interrupt_state, get_thread_index, poll_interrupt, raise_if_interrupted

ctypedef fused pixel:
    uint8_t
    float


cdef struct Shape:
    Py_ssize_t rows, columns


cdef struct ThreadBuffers:
    ForwardTransform forward
    InverseTransform inverse
    float *magnitudes
    float *pooled_rows
    float *inhibition_gains


cdef class Workspace:
    """Owns the FFT plans and the memory of one thread."""

    cdef ThreadBuffers buffers
    cdef list owned

    def __init__(self, plan):
        tables = plan.fold_tables
        sampled_rows, sampled_columns = plan.sampled_shape
        sample_count = sampled_rows * sampled_columns
        # Inhibition needs every filter's magnitudes at once. Otherwise one filter's buffer is reused.
        buffered_filter_count = tables.filter_count if plan.config.inhibition else 1
        self.owned = []
        self.buffers.forward = plan_forward_transform(self.owned, tables, plan.shape[0], plan.image_offset[0])
        self.buffers.inverse = plan_inverse_transform(self.owned, tables, sampled_rows, plan.first_sample)
        self.buffers.magnitudes = allocate_floats(self.owned, buffered_filter_count * sample_count)
        self.buffers.pooled_rows = allocate_floats(self.owned, sample_count)
        self.buffers.inhibition_gains = allocate_floats(self.owned, sample_count)


cdef class FilterBank:
    """The tables of a `GaborPlan` as typed memory views."""

    cdef const float[:, ::1] row_pooling_matrix, column_pooling_matrix
    cdef Shape image_shape, sampled_shape
    cdef Py_ssize_t filter_count, column_offset
    cdef Py_ssize_t group_size  # filters that are standardized together
    cdef double compression
    cdef bint has_pooling, has_inhibition

    def __init__(self, plan):
        config = plan.config
        self.filter_count = plan.fold_tables.filter_count
        self.row_pooling_matrix = plan.row_pooling_matrix
        self.column_pooling_matrix = plan.column_pooling_matrix
        self.image_shape.rows, self.image_shape.columns = plan.shape
        self.sampled_shape.rows, self.sampled_shape.columns = plan.sampled_shape
        self.column_offset = plan.image_offset[1]
        self.group_size = config.n_orientations if config.standardize == "scale" else 1
        self.compression = config.compression
        self.has_pooling = config.pool_steps != (1, 1)
        self.has_inhibition = config.inhibition

    def compute_features(self, const pixel[:, :, ::1] images, float[:, :, ::1] out, list workspaces):
        """Fill out[image, filter, sample], with one thread per workspace."""
        cdef const SimdDispatchTable *simd = get_dispatch_table()
        cdef int n_threads = len(workspaces)
        cdef Py_ssize_t i
        cdef InterruptState interrupt_state = create_interrupt_state()
        cdef ThreadBuffers *buffers = <ThreadBuffers *> malloc(n_threads * sizeof(ThreadBuffers))
        if not buffers:
            raise MemoryError
        for i in range(n_threads):
            buffers[i] = (<Workspace> workspaces[i]).buffers
        for i in prange(images.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
            if not poll_interrupt(&interrupt_state):
                load_image(self, &buffers[get_thread_index()], &images[i, 0, 0])
                self.compute_image_features(simd, &buffers[get_thread_index()], &out[i, 0, 0], out.shape[2])
        free(buffers)
        raise_if_interrupted()

    def compute_responses(self, const float[:, ::1] image, float complex[:, :, ::1] out, Workspace workspace):
        """Fill out[filter] with the complex response at the sampled positions."""
        cdef const SimdDispatchTable *simd = get_dispatch_table()
        cdef ThreadBuffers *buffers = &workspace.buffers
        cdef Py_ssize_t filter_index, row
        cdef size_t row_bytes = 2 * sizeof(float) * out.shape[2]
        load_image(self, buffers, &image[0, 0])
        compute_spectrum(simd, &buffers.forward)
        for filter_index in range(out.shape[0]):
            apply_filter(simd, &buffers.forward, &buffers.inverse, filter_index)
            for row in range(out.shape[1]):
                memcpy(&out[filter_index, row, 0], buffers.inverse.response + row * buffers.inverse.row_stride,
                       row_bytes)

    cdef void compute_image_features(self, const SimdDispatchTable *simd, ThreadBuffers *buffers, float *out,
                                     Py_ssize_t features_per_filter) noexcept nogil:
        """Equation 4, with inhibition, compression and pooling before the standardization."""
        cdef Py_ssize_t i
        cdef Py_ssize_t filter_count = self.filter_count
        cdef Py_ssize_t sample_count = self.sampled_shape.rows * self.sampled_shape.columns
        cdef Py_ssize_t magnitude_stride = sample_count if self.has_inhibition else 0
        cdef Py_ssize_t features_per_group = features_per_filter * self.group_size
        # Standardization cancels any gain, so choose one that keeps squared magnitudes within float32's range.
        cdef Py_ssize_t pixel_count = self.image_shape.rows * buffers.forward.column_count
        cdef double energy = simd.dot_f32(buffers.forward.image, buffers.forward.image, pixel_count)
        cdef float gain = 1e3 / sqrt(energy + 1e-70)
        compute_spectrum(simd, &buffers.forward)
        for i in range(filter_count):
            apply_filter(simd, &buffers.forward, &buffers.inverse, i)
            simd.compute_magnitudes(buffers.inverse.response, buffers.inverse.row_stride, self.sampled_shape.rows,
                                    self.sampled_shape.columns, gain, buffers.magnitudes + i * magnitude_stride)
            if not self.has_inhibition:
                self.compress_and_pool(simd, buffers, buffers.magnitudes, NULL, out + i * features_per_filter)
        if self.has_inhibition:
            simd.compute_inhibition_gains(buffers.magnitudes, filter_count, sample_count, buffers.inhibition_gains)
            for i in range(filter_count):
                self.compress_and_pool(simd, buffers, buffers.magnitudes + i * magnitude_stride,
                                       buffers.inhibition_gains, out + i * features_per_filter)
        for i in range(filter_count // self.group_size):
            simd.standardize_vector(out + i * features_per_group, features_per_group, out + i * features_per_group)

    cdef void compress_and_pool(self, const SimdDispatchTable *simd, ThreadBuffers *buffers, float *magnitudes,
                                const float *gains, float *out) noexcept nogil:
        cdef Py_ssize_t rows = self.sampled_shape.rows
        cdef Py_ssize_t columns = self.sampled_shape.columns
        cdef Py_ssize_t output_rows = self.row_pooling_matrix.shape[0]
        cdef Py_ssize_t output_columns = self.column_pooling_matrix.shape[1]
        simd.compress_magnitudes(magnitudes, gains, rows * columns, self.compression)
        if not self.has_pooling:
            memcpy(out, magnitudes, rows * columns * sizeof(float))
            return
        gemm[float](output_rows, columns, rows, 1, &self.row_pooling_matrix[0, 0], make_row_major(rows),
                    magnitudes, make_column_major(columns), 0, buffers.pooled_rows, columns)
        gemm[float](output_rows, output_columns, columns, 1, buffers.pooled_rows, make_row_major(columns),
                    &self.column_pooling_matrix[0, 0], make_column_major(output_columns), 0, out, output_columns)


cdef void load_image(FilterBank bank, ThreadBuffers *buffers, const pixel *image) noexcept nogil:
    cdef Py_ssize_t row, column
    cdef Py_ssize_t width = bank.image_shape.columns
    cdef float *target
    for row in range(bank.image_shape.rows):
        target = buffers.forward.image + row * buffers.forward.column_count + bank.column_offset
        for column in range(width):
            target[column] = image[row * width + column]
