/* The SIMD inner loops. The build compiles this file once for each instruction set, and defines DISPATCH_TABLE_NAME. */
#include "loops.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define UNROLLED_FOR(index, count) _Pragma("GCC unroll 8") for (int index = 0; index < (count); index++)

#include "elementary.h"
#include "int8.h"
#include "maps.h"

#define T float
#define TYPED_NAME(name) name##_f32
#include "typed.h"
#undef T
#undef TYPED_NAME
#define T double
#define TYPED_NAME(name) name##_f64
#include "typed.h"

/* Copy n complex values in reverse order, conjugated. `source` points at the last of them. */
static void copy_reversed_conjugate(const float *restrict source, float *restrict target, ptrdiff_t n) {
    const float imaginary_sign[2] = {0.0f, -0.0f};
    uint64_t sign_mask, value;
    memcpy(&sign_mask, imaginary_sign, 8);
    for (ptrdiff_t i = 0; i < n; i++) {
        memcpy(&value, source - 2 * i, 8);
        value ^= sign_mask;
        memcpy(target + 2 * i, &value, 8);
    }
}

static void fold_spectrum(const FoldTerm *terms, ptrdiff_t term_count, const float *spectrum, const float *profiles,
                          float *grid) {
    for (ptrdiff_t t = 0; t < term_count; t++) {
        const FoldTerm term = terms[t];
        const float *source = spectrum + term.source_offset;
        const float *profile = profiles + term.profile_offset;
        float *target = grid + term.target_offset;
#pragma omp simd
        for (int i = 0; i < LANE_COUNT; i++) target[i] += source[i] * (profile[i] * term.gain);
    }
}

/* |gain z| of a complex grid. Reads and writes full vectors, so `grid` and `out` need padding. */
static void compute_magnitudes(const float *grid, ptrdiff_t leading_dimension, ptrdiff_t row_count,
                               ptrdiff_t column_count, float gain, float *out) {
    for (ptrdiff_t r = 0; r < row_count; r++)
        for (ptrdiff_t c = 0; c < column_count; c += LANE_COUNT) {
            const float *z = grid + r * leading_dimension + 2 * c;
            float *magnitudes = out + r * column_count + c;
#pragma omp simd
            for (int i = 0; i < LANE_COUNT; i++) {
                float real = gain * z[2 * i];
                float imaginary = gain * z[2 * i + 1];
                magnitudes[i] = sqrtf(real * real + imaginary * imaginary);
            }
        }
}

/* The gain at each of n samples: 1 / sqrt(r + mean(r) / 10), where r is the sample's norm over the filters. */
static void compute_inhibition_gains(const float *restrict x, ptrdiff_t filter_count, ptrdiff_t n,
                                     float *restrict gains) {
    float norm_sum = 0;
    memset(gains, 0, n * sizeof(float));
    for (ptrdiff_t f = 0; f < filter_count; f++)
        for (ptrdiff_t i = 0; i < n; i++) gains[i] += x[f * n + i] * x[f * n + i];
#pragma omp simd reduction(+ : norm_sum)
    for (ptrdiff_t i = 0; i < n; i++) {
        gains[i] = sqrtf(gains[i]);
        norm_sum += gains[i];
    }
    for (ptrdiff_t i = 0; i < n; i++) gains[i] = 1 / sqrtf(gains[i] + norm_sum / (10 * n) + FLT_MIN);
}

/* x = (x gains)^exponent. `gains` may be NULL. */
static void compress_magnitudes(float *restrict x, const float *restrict gains, ptrdiff_t n, double exponent) {
    if (gains)
        for (ptrdiff_t i = 0; i < n; i++) x[i] *= gains[i];
    if (exponent == 0.5)
        for (ptrdiff_t i = 0; i < n; i++) x[i] = sqrtf(x[i]);
    else if (exponent != 1)
        apply_signed_power_f32(x, n, exponent);
}

/* Scale to zero mean and unit variance. A vector whose variance is within rounding error gives zeros. */
static void standardize_vector(const float *x, ptrdiff_t n, float *out) {
    double sum = 0, squared_norm = 0;
#pragma omp simd reduction(+ : sum, squared_norm) simdlen(16)
    for (ptrdiff_t i = 0; i < n; i++) {
        sum += x[i];
        squared_norm += (double)x[i] * x[i];
    }
    double mean = sum / n;
    double variance = squared_norm / n - mean * mean;
    float offset = mean;
    float scale = variance > 1e-11 * mean * mean ? 1 / sqrt(variance) : 0;
#pragma omp simd
    for (ptrdiff_t i = 0; i < n; i++) out[i] = (x[i] - offset) * scale;
}

#if defined(__AVX512F__)
enum { DOUBLE_LANES = 8 };
#elif defined(__AVX2__)
enum { DOUBLE_LANES = 4 };
#else
enum { DOUBLE_LANES = 2 };
#endif
typedef double DoubleVector __attribute__((vector_size(8 * DOUBLE_LANES), aligned(8), may_alias));
#define DOUBLE_VECTOR_AT(address) (*(DoubleVector *)(address))

static inline double sum_lanes(DoubleVector x) {
    UNROLLED_FOR(step, 3) UNROLLED_FOR(j, DOUBLE_LANES >> (step + 1)) x[j] += x[j + (DOUBLE_LANES >> (step + 1))];
    return x[0];
}

/* y += the contribution to A x of rows [start, stop), left of and within the 8 by 8 blocks on A's diagonal.
 * Each element is read once, and also serves as its transpose. `start` is a multiple of 8. */
static void add_symmetric_product(const double *A, ptrdiff_t lda, ptrdiff_t start, ptrdiff_t stop,
                                  const double *restrict x, double *restrict y) {
    ptrdiff_t block_start = start;
    for (; block_start + 8 <= stop; block_start += 8) {
        const double *block = A + block_start * lda;
        DoubleVector sums[8];
        double x_block[8];
        UNROLLED_FOR(r, 8) {
            sums[r] = (DoubleVector){0};
            x_block[r] = x[block_start + r];
        }
        for (ptrdiff_t i = 0; i < block_start; i += DOUBLE_LANES) {
            DoubleVector x_vector = DOUBLE_VECTOR_AT(x + i);
            DoubleVector y_vector = DOUBLE_VECTOR_AT(y + i);
            UNROLLED_FOR(r, 8) {
                DoubleVector a = DOUBLE_VECTOR_AT(block + r * lda + i);
                sums[r] += a * x_vector;
                y_vector += a * x_block[r];
            }
            DOUBLE_VECTOR_AT(y + i) = y_vector;
        }
        UNROLLED_FOR(r, 8) {
            UNROLLED_FOR(v, 8 / DOUBLE_LANES)
                sums[r] += DOUBLE_VECTOR_AT(block + r * lda + block_start + v * DOUBLE_LANES) *
                           DOUBLE_VECTOR_AT(x + block_start + v * DOUBLE_LANES);
            y[block_start + r] += sum_lanes(sums[r]);
        }
    }
    for (ptrdiff_t row = block_start; row < stop; row++) {
        y[row] += dot_f64(A + row * lda, x, stop);
        for (ptrdiff_t i = 0; i < block_start; i++) y[i] += A[row * lda + i] * x[row];
    }
}

/* y += (g q' + q g') x for each of `pair_count` pairs of rows g, q. The row length n is a multiple of 16. */
static void add_rank_two_products(const double *pairs, ptrdiff_t pair_count, ptrdiff_t n, const double *restrict x,
                                  double *restrict y) {
    for (const double *g = pairs, *q = g + n; pair_count--; g += 2 * n, q += 2 * n) {
        DoubleVector g_sums[2] = {0}, q_sums[2] = {0};
        for (ptrdiff_t i = 0; i < n; i += 2 * DOUBLE_LANES) UNROLLED_FOR(v, 2) {
            g_sums[v] += DOUBLE_VECTOR_AT(g + i + v * DOUBLE_LANES) * DOUBLE_VECTOR_AT(x + i + v * DOUBLE_LANES);
            q_sums[v] += DOUBLE_VECTOR_AT(q + i + v * DOUBLE_LANES) * DOUBLE_VECTOR_AT(x + i + v * DOUBLE_LANES);
        }
        double q_dot_x = sum_lanes(q_sums[0] + q_sums[1]);
        double g_dot_x = sum_lanes(g_sums[0] + g_sums[1]);
        for (ptrdiff_t i = 0; i < n; i += DOUBLE_LANES)
            DOUBLE_VECTOR_AT(y + i) += q_dot_x * DOUBLE_VECTOR_AT(g + i) + g_dot_x * DOUBLE_VECTOR_AT(q + i);
    }
}

/* y += row (row'x), which reads the row from memory only once. Returns row'x. */
static double add_projection(const double *row, ptrdiff_t n, const double *x, double *restrict y) {
    double coefficient = dot_f64(row, x, n);
    for (ptrdiff_t i = 0; i < n; i++) y[i] += coefficient * row[i];
    return coefficient;
}

/* Lower bounds on the distances from one query to n templates. Returns whether any is not above `max_distance`. */
static int compute_lower_bounds(const float *dots, ptrdiff_t n, const BoundTerms *queries, ptrdiff_t query_index,
                                const BoundTerms *templates, ptrdiff_t template_start, float max_distance, float *out) {
    const float scale = queries->scale[query_index];
    const float norm = queries->norm[query_index];
    const float error = queries->error[query_index];
    const float offset = queries->offset[query_index];
    const float *scales = templates->scale + template_start;
    const float *norms = templates->norm + template_start;
    const float *errors = templates->error + template_start;
    const float *offsets = templates->offset + template_start;
    int has_candidate = 0;
#pragma omp simd reduction(| : has_candidate)
    for (ptrdiff_t i = 0; i < n; i++) {
        out[i] = offset + offsets[i] - (scale * scales[i] * dots[i] + norm * errors[i] + error * norms[i]);
        has_candidate |= !(out[i] > max_distance);
    }
    return has_candidate;
}

#define TYPED_LOOPS(SUFFIX)                                                                          \
    dot_##SUFFIX, compute_l1_##SUFFIX, compute_squared_l2_##SUFFIX, apply_signed_power_##SUFFIX,     \
    apply_integer_power_##SUFFIX, apply_rbf_##SUFFIX, convert_dots_to_distances_##SUFFIX,            \
    quantize_row_##SUFFIX, count_at_least_##SUFFIX

const SimdDispatchTable DISPATCH_TABLE_NAME = {
    TYPED_LOOPS(f32), TYPED_LOOPS(f64),
    copy_reversed_conjugate, fold_spectrum, compute_magnitudes, compute_inhibition_gains, compress_magnitudes,
    standardize_vector, add_symmetric_product, add_rank_two_products, add_projection,
    sum_int8, sum_squares_int8, pack_panel, multiply_panel, subtract_bias, compute_lower_bounds,
    normalize_range, warp_image, warp_map, compute_local_contrast, compress_to_map, filter_axis, correlate_residual,
    normalize_cells,
};
