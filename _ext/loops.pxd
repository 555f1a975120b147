# The dispatch table of the SIMD loops in loops/, and fused wrappers for those that exist in two types.
from cpython.module cimport PyImport_AddModule
from cython cimport floating
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

cdef extern from "loops.h" nogil:
    enum:
        LANE_COUNT
        PANEL_SIZE
        MAP_CHANNELS
        WARP_PARAMETERS
        CONTRAST_MARGIN

    ctypedef struct FoldTerm:
        int32_t source_offset, target_offset, profile_offset
        float gain

    ctypedef struct BoundTerms:
        const float *scale
        const float *norm
        const float *error
        const float *offset

    ctypedef struct WarpGrid:
        const float *axis
        const float *column_bump
        const float *row_bump
        Py_ssize_t size

    ctypedef struct BandMatrix:
        const float *weights
        const int32_t *starts
        Py_ssize_t row_count, column_count, bandwidth

    ctypedef struct SimdDispatchTable:
        double dot_f32(const float *, const float *, Py_ssize_t) nogil
        double dot_f64(const double *, const double *, Py_ssize_t) nogil
        double compute_l1_f32(const float *, const float *, Py_ssize_t) nogil
        double compute_l1_f64(const double *, const double *, Py_ssize_t) nogil
        double compute_squared_l2_f32(const float *, const float *, Py_ssize_t) nogil
        double compute_squared_l2_f64(const double *, const double *, Py_ssize_t) nogil
        void apply_signed_power_f32(float *, Py_ssize_t, double) nogil
        void apply_signed_power_f64(double *, Py_ssize_t, double) nogil
        void apply_integer_power_f32(float *, Py_ssize_t, int) nogil
        void apply_integer_power_f64(double *, Py_ssize_t, int) nogil
        void apply_rbf_f32(float *, Py_ssize_t, double) nogil
        void apply_rbf_f64(double *, Py_ssize_t, double) nogil
        int convert_dots_to_distances_f32(float *, Py_ssize_t, double, const double *, double) nogil
        int convert_dots_to_distances_f64(double *, Py_ssize_t, double, const double *, double) nogil
        double quantize_row_f32(const float *, Py_ssize_t, int, int8_t *, double *) nogil
        double quantize_row_f64(const double *, Py_ssize_t, int, int8_t *, double *) nogil
        double count_at_least_f32(const float *, Py_ssize_t, double, double) nogil
        double count_at_least_f64(const double *, Py_ssize_t, double, double) nogil
        void copy_reversed_conjugate(const float *, float *, Py_ssize_t) nogil
        void fold_spectrum(const FoldTerm *, Py_ssize_t, const float *, const float *, float *) nogil
        void compute_magnitudes(const float *, Py_ssize_t, Py_ssize_t, Py_ssize_t, float, float *) nogil
        void compute_inhibition_gains(const float *, Py_ssize_t, Py_ssize_t, float *) nogil
        void compress_magnitudes(float *, const float *, Py_ssize_t, double) nogil
        void standardize_vector(const float *, Py_ssize_t, float *) nogil
        void add_symmetric_product(const double *, Py_ssize_t, Py_ssize_t, Py_ssize_t, const double *, double *) nogil
        void add_rank_two_products(const double *, Py_ssize_t, Py_ssize_t, const double *, double *) nogil
        double add_projection(const double *, Py_ssize_t, const double *, double *) nogil
        int64_t sum_int8(const int8_t *, Py_ssize_t) nogil
        int64_t sum_squares_int8(const int8_t *, Py_ssize_t) nogil
        void pack_panel(const int8_t *, Py_ssize_t, Py_ssize_t, Py_ssize_t, uint8_t *) nogil
        void multiply_panel(const int8_t *, Py_ssize_t, Py_ssize_t, const uint8_t *, Py_ssize_t, int32_t *,
                            Py_ssize_t) nogil
        void subtract_bias(const int32_t *, Py_ssize_t, int32_t, float *) nogil
        int compute_lower_bounds(const float *, Py_ssize_t, const BoundTerms *, Py_ssize_t, const BoundTerms *,
                                 Py_ssize_t, float, float *) nogil
        int normalize_range(const float *, Py_ssize_t, float *) nogil
        void warp_image(const float *, int, const WarpGrid *, const float *, float *) nogil
        void warp_map(const float *, const WarpGrid *, const float *, float *) nogil
        void compute_local_contrast(const float *, Py_ssize_t, float *, Py_ssize_t) nogil
        void compress_to_map(const float *, const float *, Py_ssize_t, float *) nogil
        void filter_axis(const BandMatrix *, const float *, Py_ssize_t, Py_ssize_t, float *) nogil
        float correlate_residual(const float *, const float *, const float *, const WarpGrid *, float, float *) nogil
        void normalize_cells(float *, const float *, Py_ssize_t, Py_ssize_t, const float *, const float *) nogil


cdef inline const SimdDispatchTable *get_dispatch_table() except NULL:
    # The package has already imported the module, and an import statement costs more than a small call.
    cdef object simd_module = <object> PyImport_AddModule("gaborpls._native.simd")
    return <const SimdDispatchTable *> <size_t> simd_module.address()


cdef inline double dot(const SimdDispatchTable *simd, const floating *x, const floating *z,
                       Py_ssize_t n) noexcept nogil:
    if floating is float:
        return simd.dot_f32(x, z, n)
    else:
        return simd.dot_f64(x, z, n)


cdef inline double compute_l1(const SimdDispatchTable *simd, const floating *x, const floating *z,
                              Py_ssize_t n) noexcept nogil:
    if floating is float:
        return simd.compute_l1_f32(x, z, n)
    else:
        return simd.compute_l1_f64(x, z, n)


cdef inline double compute_squared_l2(const SimdDispatchTable *simd, const floating *x, const floating *z,
                                      Py_ssize_t n) noexcept nogil:
    if floating is float:
        return simd.compute_squared_l2_f32(x, z, n)
    else:
        return simd.compute_squared_l2_f64(x, z, n)
