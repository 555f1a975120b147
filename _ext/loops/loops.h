/* The SIMD inner loops, as a dispatch table that loops.c defines once for each instruction set. */
#ifndef GABORPLS_LOOPS_H
#define GABORPLS_LOOPS_H
#include <stddef.h>
#include <stdint.h>

enum {
    LANE_COUNT = 16, /* floats in the widest vector */
    PANEL_SIZE = 64, /* rows that are interleaved, four bytes at a time, for `multiply_panel` */
    MAP_CHANNELS = 8, /* filters that are interleaved in a Gabor map */
    WARP_PARAMETERS = 8,
    CONTRAST_MARGIN = 2, /* pixels that `compute_local_contrast` reads beyond its output */
};

/* One vector of a Gabor filter: grid[target_offset..] += spectrum[source_offset..] * profiles[profile_offset..] * gain.
 * The layout matches FOLD_TERM_DTYPE in folding.py. */
typedef struct { int32_t source_offset, target_offset, profile_offset; float gain; } FoldTerm;

/* The per-row terms of the lower bound on a distance, given an approximate dot product. See search.pyx. */
typedef struct { const float *scale, *norm, *error, *offset; } BoundTerms;

/* A square grid. `axis` has the coordinates of both its rows and its columns, and the bump is separable. */
typedef struct { const float *axis, *column_bump, *row_bump; ptrdiff_t size; } WarpGrid;

/* A matrix whose row i has `bandwidth` weights, from column `starts[i]`. */
typedef struct { const float *weights; const int32_t *starts; ptrdiff_t row_count, column_count, bandwidth; } BandMatrix;

#define DECLARE_TYPED_LOOPS(T, SUFFIX)                                                          \
    double (*dot_##SUFFIX)(const T *, const T *, ptrdiff_t);                                    \
    double (*compute_l1_##SUFFIX)(const T *, const T *, ptrdiff_t);                             \
    double (*compute_squared_l2_##SUFFIX)(const T *, const T *, ptrdiff_t);                     \
    void (*apply_signed_power_##SUFFIX)(T *, ptrdiff_t, double);                                \
    void (*apply_integer_power_##SUFFIX)(T *, ptrdiff_t, int);                                  \
    void (*apply_rbf_##SUFFIX)(T *, ptrdiff_t, double);                                         \
    int (*convert_dots_to_distances_##SUFFIX)(T *, ptrdiff_t, double, const double *, double);  \
    double (*quantize_row_##SUFFIX)(const T *, ptrdiff_t, int, int8_t *, double *);             \
    double (*count_at_least_##SUFFIX)(const T *, ptrdiff_t, double, double);

typedef struct {
    DECLARE_TYPED_LOOPS(float, f32)
    DECLARE_TYPED_LOOPS(double, f64)
    void (*copy_reversed_conjugate)(const float *, float *, ptrdiff_t);
    void (*fold_spectrum)(const FoldTerm *, ptrdiff_t, const float *, const float *, float *);
    void (*compute_magnitudes)(const float *, ptrdiff_t, ptrdiff_t, ptrdiff_t, float, float *);
    void (*compute_inhibition_gains)(const float *, ptrdiff_t, ptrdiff_t, float *);
    void (*compress_magnitudes)(float *, const float *, ptrdiff_t, double);
    void (*standardize_vector)(const float *, ptrdiff_t, float *);
    void (*add_symmetric_product)(const double *, ptrdiff_t, ptrdiff_t, ptrdiff_t, const double *, double *);
    void (*add_rank_two_products)(const double *, ptrdiff_t, ptrdiff_t, const double *, double *);
    double (*add_projection)(const double *, ptrdiff_t, const double *, double *);
    int64_t (*sum_int8)(const int8_t *, ptrdiff_t);
    int64_t (*sum_squares_int8)(const int8_t *, ptrdiff_t);
    void (*pack_panel)(const int8_t *, ptrdiff_t, ptrdiff_t, ptrdiff_t, uint8_t *);
    void (*multiply_panel)(const int8_t *, ptrdiff_t, ptrdiff_t, const uint8_t *, ptrdiff_t, int32_t *, ptrdiff_t);
    void (*subtract_bias)(const int32_t *, ptrdiff_t, int32_t, float *);
    int (*compute_lower_bounds)(const float *, ptrdiff_t, const BoundTerms *, ptrdiff_t, const BoundTerms *, ptrdiff_t,
                                float, float *);
    int (*normalize_range)(const float *, ptrdiff_t, float *);
    void (*warp_image)(const float *, int, const WarpGrid *, const float *, float *);
    void (*warp_map)(const float *, const WarpGrid *, const float *, float *);
    void (*compute_local_contrast)(const float *, ptrdiff_t, float *, ptrdiff_t);
    void (*compress_to_map)(const float *, const float *, ptrdiff_t, float *);
    void (*filter_axis)(const BandMatrix *, const float *, ptrdiff_t, ptrdiff_t, float *);
    float (*correlate_residual)(const float *, const float *, const float *, const WarpGrid *, float, float *);
    void (*normalize_cells)(float *, const float *, ptrdiff_t, ptrdiff_t, const float *, const float *);
} SimdDispatchTable;

extern const SimdDispatchTable dispatch_table_plain;

/* The AVX macros are NULL if the processor does not support the instruction set. */
#ifdef __x86_64__
extern const SimdDispatchTable dispatch_table_avx2, dispatch_table_avx512;
#define CPU_SUPPORTS __builtin_cpu_supports
#define DISPATCH_TABLE_AVX2 (CPU_SUPPORTS("avx2") && CPU_SUPPORTS("fma") ? &dispatch_table_avx2 : NULL)
#define DISPATCH_TABLE_AVX512                                                              \
    (CPU_SUPPORTS("avx512bw") && CPU_SUPPORTS("avx512dq") && CPU_SUPPORTS("avx512vl") &&   \
     CPU_SUPPORTS("avx512vnni") ? &dispatch_table_avx512 : NULL)
#else
#define DISPATCH_TABLE_AVX2 NULL
#define DISPATCH_TABLE_AVX512 NULL
#endif
#endif
