/* exp and log without branches or calls, so that loops over them vectorize. Both are accurate to about 1e-14. */

static inline double cast_to_double(uint64_t bits) { double x; memcpy(&x, &bits, 8); return x; }
static inline uint64_t cast_to_bits(double x) { uint64_t bits; memcpy(&bits, &x, 8); return bits; }

static inline double compute_exp(double x) {
    const double rounding_constant = 0x1.8p52; /* adding it leaves the nearest integer in the low bits */
    double shifted = x * M_LOG2E + rounding_constant;
    double r = x - (shifted - rounding_constant) * M_LN2;
    double sum = 1;
#pragma GCC unroll 12
    for (int k = 12; k > 0; k--) sum = 1 + sum * (r * (1.0 / k));
    return x < -708 ? 0 : sum * cast_to_double((cast_to_bits(shifted) + 1023) << 52);
}

static inline double compute_log(double x) {
    /* x = m 2^e with m within a factor sqrt(2) of 1, and log m = 2 atanh((m - 1) / (m + 1)). */
    uint64_t biased_exponent = (cast_to_bits(x) + (cast_to_bits(1) - cast_to_bits(M_SQRT1_2))) >> 52;
    double m = cast_to_double(cast_to_bits(x) - ((biased_exponent - 1023) << 52));
    double e = cast_to_double(cast_to_bits(0x1p52) + biased_exponent) - (0x1p52 + 1023);
    double s = (m - 1) / (m + 1);
    double sum = 0;
#pragma GCC unroll 10
    for (int k = 19; k > 0; k -= 2) sum = 2.0 / k + sum * (s * s);
    return e * M_LN2 + s * sum;
}
