/* Loops that exist for float and for double. loops.c defines T and TYPED_NAME, and includes this once for each. */

/* Several vectors of partial sums hide the latency of the additions. */
#define DEFINE_PAIRWISE_SUM(name, term)                                             \
    static double TYPED_NAME(name)(const T *x, const T *z, ptrdiff_t n) {           \
        double partial_sums[2 * LANE_COUNT] = {0};                                  \
        double sum = 0;                                                             \
        ptrdiff_t i = 0;                                                            \
        for (; i + 2 * LANE_COUNT <= n; i += 2 * LANE_COUNT)                        \
            _Pragma("omp simd") for (int j = 0; j < 2 * LANE_COUNT; j++) {          \
                double a = x[i + j], b = z[i + j];                                  \
                partial_sums[j] += term;                                            \
            }                                                                       \
        _Pragma("omp simd reduction(+ : sum)")                                      \
        for (int j = 0; j < 2 * LANE_COUNT; j++) sum += partial_sums[j];            \
        for (; i < n; i++) {                                                        \
            double a = x[i], b = z[i];                                              \
            sum += term;                                                            \
        }                                                                           \
        return sum;                                                                 \
    }
DEFINE_PAIRWISE_SUM(dot, a * b)
DEFINE_PAIRWISE_SUM(compute_l1, fabs(a - b))
DEFINE_PAIRWISE_SUM(compute_squared_l2, (a - b) * (a - b))
#undef DEFINE_PAIRWISE_SUM

/* Equation 14. */
static void TYPED_NAME(apply_signed_power)(T *x, ptrdiff_t n, double exponent) {
#pragma omp simd
    for (ptrdiff_t i = 0; i < n; i++) {
        double value = x[i];
        double magnitude = fabs(value);
        double power = copysign(compute_exp(exponent * compute_log(magnitude)), value);
        x[i] = (magnitude > 0) & (magnitude < INFINITY) ? power : value;
    }
}

/* Equation 13. */
static void TYPED_NAME(apply_integer_power)(T *x, ptrdiff_t n, int degree) {
    enum { CHUNK_SIZE = 256 };
    double powers[CHUNK_SIZE];
    for (; n > 0; n -= CHUNK_SIZE, x += CHUNK_SIZE) {
        ptrdiff_t count = n < CHUNK_SIZE ? n : CHUNK_SIZE;
        for (ptrdiff_t i = 0; i < count; i++) powers[i] = x[i];
        for (int d = 1; d < degree; d++)
            for (ptrdiff_t i = 0; i < count; i++) powers[i] *= x[i];
        for (ptrdiff_t i = 0; i < count; i++) x[i] = powers[i];
    }
}

/* Equation 12, from squared distances. */
static void TYPED_NAME(apply_rbf)(T *x, ptrdiff_t n, double decay_rate) {
#pragma omp simd
    for (ptrdiff_t i = 0; i < n; i++) x[i] = compute_exp(-decay_rate * x[i]);
}

/* Convert dot products to squared distances. A distance below `tolerance` times the sum of the squared norms
 * has lost precision to cancellation, and is stored as -1. Returns whether any was. */
static int TYPED_NAME(convert_dots_to_distances)(T *x, ptrdiff_t n, double row_squared_norm,
                                                 const double *column_squared_norms, double tolerance) {
    int has_cancellation = 0;
#pragma omp simd reduction(| : has_cancellation)
    for (ptrdiff_t i = 0; i < n; i++) {
        double squared_norm_sum = row_squared_norm + column_squared_norms[i];
        double distance = squared_norm_sum - 2.0 * x[i];
        T result = distance >= tolerance * squared_norm_sum ? distance : -1;
        x[i] = result;
        has_cancellation |= result < 0;
    }
    return has_cancellation;
}

/* Round a row to codes in [-max_code, max_code]. Returns the step size, and stores the norm of the error. */
static double TYPED_NAME(quantize_row)(const T *x, ptrdiff_t n, int max_code, int8_t *codes,
                                       double *quantization_error) {
    T max_magnitude = 0;
#pragma omp simd reduction(max : max_magnitude)
    for (ptrdiff_t i = 0; i < n; i++) max_magnitude = max_magnitude > (T)fabs(x[i]) ? max_magnitude : (T)fabs(x[i]);
    double step = (double)max_magnitude / max_code;
    double inverse_step = step >= DBL_MIN ? 1 / step : 0;
    double squared_error = 0;
#pragma omp simd reduction(+ : squared_error)
    for (ptrdiff_t i = 0; i < n; i++) {
        int32_t code = (int32_t)(x[i] * inverse_step + 127.5) - 127;
        codes[i] = (int8_t)code;
        squared_error += (x[i] - code * step) * (x[i] - code * step);
    }
    *quantization_error = sqrt(squared_error);
    return step;
}

/* The number of values with sign * x[i] >= threshold. NaN if any value is not finite, through x[i] - x[i]. */
static double TYPED_NAME(count_at_least)(const T *x, ptrdiff_t n, double sign, double threshold) {
    double count = 0;
#pragma omp simd reduction(+ : count) simdlen(2 * LANE_COUNT)
    for (ptrdiff_t i = 0; i < n; i++) count += (sign * x[i] >= threshold ? 1.0 : 0.0) + (x[i] - x[i]);
    return count;
}
