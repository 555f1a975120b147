/* The int8 micro-kernel of Gram matrices and search.
 *
 * A panel holds PANEL_SIZE rows as [inner_dimension / 4][PANEL_SIZE][4], with a bias of 128 added to each value,
 * because VNNI multiplies unsigned by signed bytes. Callers subtract 128 times the other row's sum from each
 * product. A word is four consecutive values of a row. As in BLAS, ldx and ldout are leading dimensions. */

enum { MAX_INT32_TERMS = 65536 }; /* products of two bytes that an int32 can sum without overflow */

#define DEFINE_INT8_SUM(name, term)                                                 \
    static int64_t name(const int8_t *x, ptrdiff_t n) {                             \
        int64_t total = 0;                                                          \
        for (; n > 0; n -= MAX_INT32_TERMS, x += MAX_INT32_TERMS) {                 \
            int32_t sum = 0;                                                        \
            int32_t count = n < MAX_INT32_TERMS ? n : MAX_INT32_TERMS;              \
            for (int32_t i = 0; i < count; i++) sum += term;                        \
            total += sum;                                                           \
        }                                                                           \
        return total;                                                               \
    }
DEFINE_INT8_SUM(sum_int8, x[i])
DEFINE_INT8_SUM(sum_squares_int8, (int16_t)x[i] * (int16_t)x[i])

/* The `count` values at x, zero-padded to four, as one word. */
static inline int32_t load_word(const int8_t *x, ptrdiff_t count) {
    int32_t word = 0;
    memcpy(&word, x, count);
    return word;
}

static void pack_panel(const int8_t *x, ptrdiff_t ldx, ptrdiff_t row_count, ptrdiff_t inner_dimension, uint8_t *panel) {
    const uint32_t bias = 0x80808080;
    uint32_t *words = (uint32_t *)panel;
    ptrdiff_t word_count = inner_dimension / 4;
    ptrdiff_t remainder = inner_dimension % 4;
    if (row_count < PANEL_SIZE) memset(panel, 0x80, (inner_dimension + 3) / 4 * 4 * PANEL_SIZE);
    for (ptrdiff_t start = 0; start < word_count; start += LANE_COUNT) {
        ptrdiff_t stop = start + LANE_COUNT < word_count ? start + LANE_COUNT : word_count;
        for (ptrdiff_t r = 0; r < row_count; r++)
            for (ptrdiff_t k = start; k < stop; k++)
                words[k * PANEL_SIZE + r] = load_word(x + r * ldx + 4 * k, 4) ^ bias;
    }
    if (remainder)
        for (ptrdiff_t r = 0; r < row_count; r++)
            words[word_count * PANEL_SIZE + r] = load_word(x + r * ldx + 4 * word_count, remainder) ^ bias;
}

/* Each instruction set has a register tile of TILE_ROWS by TILE_VECTORS, and multiplies bytes below BYTE_LIMIT
 * directly. Larger ones are widened to 16 bits, and take two steps: a word's even bytes, then its odd ones. */
#if defined(__AVX512VNNI__)
enum { TILE_ROWS = 6, TILE_VECTORS = 4, INT32_LANES = 16, BYTE_LIMIT = 128 };
#elif defined(__AVX2__)
enum { TILE_ROWS = 6, TILE_VECTORS = 2, INT32_LANES = 8, BYTE_LIMIT = 64 }; /* above it, vpmaddubsw saturates */
#else
enum { TILE_ROWS = 4, TILE_VECTORS = 2, INT32_LANES = 4, BYTE_LIMIT = -1 };
#endif
enum { WIDEN_CHUNK_SIZE = 512 }; /* values of a row that are widened at a time */
typedef int32_t Int32Vector __attribute__((vector_size(4 * INT32_LANES)));
typedef uint32_t Uint32Vector __attribute__((vector_size(4 * INT32_LANES)));
typedef int16_t Int16Vector __attribute__((vector_size(4 * INT32_LANES)));
typedef uint16_t Uint16Vector __attribute__((vector_size(4 * INT32_LANES)));
typedef Int32Vector UnalignedInt32Vector __attribute__((aligned(1), may_alias));
#define INT32_VECTOR_AT(address) (*(UnalignedInt32Vector *)(address))
#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Assembly, because with intrinsics GCC copies each sum to another register and back, which halves the speed. */
ALWAYS_INLINE Int32Vector multiply_add(const int is_widened, Int32Vector sum, Int32Vector panel, int32_t word) {
    Int32Vector x = (Int32Vector){0} + word;
#if defined(__AVX512VNNI__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(panel), "v"(x));
#elif defined(__AVX2__)
    Int32Vector products;
    if (is_widened)
        __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(panel), "x"(x));
    else
        __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                : "+x"(sum), "=&x"(products) : "x"(panel), "x"(x), "xm"((Int16Vector){0} + 1));
#else
    Int32Vector products = (Int32Vector)((Int16Vector)panel * (Int16Vector)x); /* a product of bytes fits 16 bits */
    sum += ((Int32Vector)((Uint32Vector)products << 16) >> 16) + (products >> 16);
#endif
    return sum;
}

ALWAYS_INLINE void multiply_register_tile(const int row_count, const int is_widened, const int8_t *x, ptrdiff_t ldx,
                                          const uint8_t *panel, ptrdiff_t word_count, int32_t *out, ptrdiff_t ldout) {
    Int32Vector sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED_FOR(r, row_count) UNROLLED_FOR(v, TILE_VECTORS) sums[r][v] = (Int32Vector){0};
    do {
        UNROLLED_FOR(parity, 1 + is_widened) {
            Int32Vector columns[TILE_VECTORS];
            UNROLLED_FOR(v, TILE_VECTORS) {
                Uint16Vector byte_pairs = (Uint16Vector)INT32_VECTOR_AT(panel + 4 * INT32_LANES * v);
                columns[v] = (Int32Vector)(!is_widened ? byte_pairs : parity ? byte_pairs >> 8 : byte_pairs & 255);
            }
            UNROLLED_FOR(r, row_count) UNROLLED_FOR(v, TILE_VECTORS)
                sums[r][v] = multiply_add(is_widened, sums[r][v], columns[v],
                                          load_word(x + r * ldx + parity * WIDEN_CHUNK_SIZE, 4));
        }
        x += 4;
        panel += 4 * PANEL_SIZE;
    } while (--word_count);
    UNROLLED_FOR(r, row_count) UNROLLED_FOR(v, TILE_VECTORS)
        INT32_VECTOR_AT(out + r * ldout + INT32_LANES * v) += sums[r][v];
}

ALWAYS_INLINE int is_within_byte_limit(int row_count, const int8_t *x, ptrdiff_t ldx, ptrdiff_t inner_dimension) {
    uint8_t combined_bits = 0;
    if (BYTE_LIMIT < 0 || BYTE_LIMIT == 128) return BYTE_LIMIT > 0;
    for (int r = 0; r < row_count; r++)
        for (ptrdiff_t i = 0; i < inner_dimension; i++) combined_bits |= (uint8_t)(x[r * ldx + i] + BYTE_LIMIT);
    return combined_bits < 2 * BYTE_LIMIT;
}

ALWAYS_INLINE void widen_rows(int row_count, const int8_t *x, ptrdiff_t ldx, ptrdiff_t inner_dimension,
                              int16_t widened[][2][WIDEN_CHUNK_SIZE / 2]) {
    for (int r = 0; r < row_count; r++)
        for (ptrdiff_t i = 0; i < inner_dimension / 2; i++) {
            int16_t byte_pair;
            memcpy(&byte_pair, x + r * ldx + 2 * i, 2);
            widened[r][0][i] = (int16_t)(byte_pair * 256) >> 8;
            widened[r][1][i] = byte_pair >> 8;
        }
}

/* Not inlined, because the compiler would then keep the sums on the stack. */
#define DEFINE_ROW_PRODUCT(name, row_count)                                                                   \
    static __attribute__((noinline)) void name(const int8_t *x, ptrdiff_t ldx, const uint8_t *panel,          \
                                               ptrdiff_t word_count, int32_t *out, ptrdiff_t ldout) {         \
        if (is_within_byte_limit(row_count, x, ldx, 4 * word_count)) {                                        \
            for (int c = 0; c < PANEL_SIZE; c += TILE_VECTORS * INT32_LANES)                                  \
                multiply_register_tile(row_count, 0, x, ldx, panel + 4 * c, word_count, out + c, ldout);      \
            return;                                                                                           \
        }                                                                                                     \
        int16_t widened[row_count][2][WIDEN_CHUNK_SIZE / 2];                                                  \
        widen_rows(row_count, x, ldx, 4 * word_count, widened);                                               \
        for (int c = 0; c < PANEL_SIZE; c += TILE_VECTORS * INT32_LANES)                                      \
            multiply_register_tile(row_count, 1, (int8_t *)widened, sizeof widened[0], panel + 4 * c,         \
                                   word_count, out + c, ldout);                                               \
    }
DEFINE_ROW_PRODUCT(multiply_row_block, TILE_ROWS)
DEFINE_ROW_PRODUCT(multiply_single_row, 1)

/* out[row_count][PANEL_SIZE] += x panel'. An element is exact while it sums at most MAX_INT32_TERMS products. */
static void multiply_panel(const int8_t *x, ptrdiff_t ldx, ptrdiff_t row_count, const uint8_t *panel,
                           ptrdiff_t inner_dimension, int32_t *out, ptrdiff_t ldout) {
    while (BYTE_LIMIT < 128 && inner_dimension > WIDEN_CHUNK_SIZE) {
        multiply_panel(x, ldx, row_count, panel, WIDEN_CHUNK_SIZE, out, ldout);
        inner_dimension -= WIDEN_CHUNK_SIZE;
        x += WIDEN_CHUNK_SIZE;
        panel += WIDEN_CHUNK_SIZE * PANEL_SIZE;
    }
    ptrdiff_t word_count = inner_dimension / 4;
    ptrdiff_t remainder = inner_dimension % 4;
    ptrdiff_t r = 0;
    for (; word_count && r + TILE_ROWS <= row_count; r += TILE_ROWS)
        multiply_row_block(x + r * ldx, ldx, panel, word_count, out + r * ldout, ldout);
    for (; word_count && r < row_count; r++)
        multiply_single_row(x + r * ldx, ldx, panel, word_count, out + r * ldout, ldout);
    for (r = 0; remainder && r < row_count; r++) {
        int32_t last_word = load_word(x + r * ldx + 4 * word_count, remainder);
        multiply_single_row((const int8_t *)&last_word, 0, panel + 4 * PANEL_SIZE * word_count, 1, out + r * ldout,
                            ldout);
    }
}

static void subtract_bias(const int32_t *sums, ptrdiff_t n, int32_t row_sum, float *out) {
    for (ptrdiff_t i = 0; i < n; i++) out[i] = (float)(sums[i] - 128 * row_sum);
}
