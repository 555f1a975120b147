/* Loops over face crops and their Gabor maps. A map interleaves MAP_CHANNELS channels, as [row][column][channel]. */

typedef float Channels __attribute__((vector_size(4 * MAP_CHANNELS), aligned(4), may_alias));

/* Scale to a maximum of 1, with negative values shifted up to 0. Returns 0 for a constant image. */
static int normalize_range(const float *restrict x, ptrdiff_t n, float *restrict out) {
    float minimum = x[0], maximum = x[0];
#pragma omp simd reduction(min : minimum) reduction(max : maximum) simdlen(32)
    for (ptrdiff_t i = 0; i < n; i++) {
        minimum = minimum < x[i] ? minimum : x[i];
        maximum = maximum > x[i] ? maximum : x[i];
    }
    const double black_level = minimum < 0 ? minimum : 0;
    const double range = maximum - black_level;
    if (!((double)maximum - minimum > 1e-5 * fabs(maximum) && range > 1e-30)) return 0;
    const float gain = 1 / range;
    const float offset = black_level / range;
    for (ptrdiff_t i = 0; i < n; i++) out[i] = x[i] * gain - offset;
    return 1;
}

/* For one row of a warped grid: the top left neighbor of each point in a square source, and the point's fractions. */
static inline void locate_row(const WarpGrid *grid, const float *transform, ptrdiff_t row, int source_size,
                              int32_t *restrict indices, float *restrict x_fractions, float *restrict y_fractions) {
    const float *restrict axis = grid->axis;
    const float *restrict column_bump = grid->column_bump;
    const float limit = source_size - 1.001f;
    const float x_start = transform[0] + transform[2] * axis[row], x_slope = transform[1];
    const float y_start = transform[4] + transform[6] * axis[row], y_slope = transform[5];
    const float x_bump = transform[3] * grid->row_bump[row];
    const float y_bump = transform[7] * grid->row_bump[row];
    const ptrdiff_t size = grid->size;
#pragma omp simd
    for (ptrdiff_t i = 0; i < size; i++) {
        float x = x_start + x_slope * axis[i] + x_bump * column_bump[i];
        float y = y_start + y_slope * axis[i] + y_bump * column_bump[i];
        x = x > 0 ? x : 0; /* also replaces NaN */
        y = y > 0 ? y : 0;
        x = x < limit ? x : limit;
        y = y < limit ? y : limit;
        int32_t left = (int32_t)x, top = (int32_t)y;
        indices[i] = top * source_size + left;
        x_fractions[i] = x - left;
        y_fractions[i] = y - top;
    }
}

/* Bilinear sampling of a square image on a warped grid. Points outside it take the value of its edge. */
static void warp_image(const float *restrict image, int image_size, const WarpGrid *grid, const float *transform,
                       float *restrict out) {
    const ptrdiff_t size = grid->size;
    int32_t indices[size];
    float x_fractions[size], y_fractions[size], top[2 * size], bottom[2 * size];
    for (ptrdiff_t row = 0; row < size; row++, out += size) {
        locate_row(grid, transform, row, image_size, indices, x_fractions, y_fractions);
        for (ptrdiff_t i = 0; i < size; i++) {
            memcpy(top + 2 * i, image + indices[i], 8);
            memcpy(bottom + 2 * i, image + indices[i] + image_size, 8);
        }
        for (ptrdiff_t i = 0; i < size; i++) {
            float upper = top[2 * i] + x_fractions[i] * (top[2 * i + 1] - top[2 * i]);
            float lower = bottom[2 * i] + x_fractions[i] * (bottom[2 * i + 1] - bottom[2 * i]);
            out[i] = upper + y_fractions[i] * (lower - upper);
        }
    }
}

/* As `warp_image`, for a map of the grid's own size. */
static void warp_map(const float *map, const WarpGrid *grid, const float *transform, float *out) {
    const ptrdiff_t size = grid->size;
    int32_t indices[size];
    float x_fractions[size], y_fractions[size];
    for (ptrdiff_t row = 0; row < size; row++) {
        locate_row(grid, transform, row, size, indices, x_fractions, y_fractions);
        for (ptrdiff_t i = 0; i < size; i++) {
            const Channels *corner = (const Channels *)map + indices[i];
            Channels upper = corner[0] + x_fractions[i] * (corner[1] - corner[0]);
            Channels lower = corner[size] + x_fractions[i] * (corner[size + 1] - corner[size]);
            ((Channels *)out)[row * size + i] = upper + y_fractions[i] * (lower - upper);
        }
    }
}

/* A sigmoid of (I - B) / I, where B is I blurred by 0.8 pixels. `image` has CONTRAST_MARGIN more pixels on each side. */
static void compute_local_contrast(const float *restrict image, ptrdiff_t size, float *restrict out,
                                   ptrdiff_t out_row_stride) {
    const float center_tap = 0.499f, inner_tap = 0.2285f, outer_tap = 0.022f, gain = 12;
    const ptrdiff_t width = size + 2 * CONTRAST_MARGIN;
    float columns[width], sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(32)
    for (ptrdiff_t i = 0; i < width * width; i++) sum += image[i];
    const float noise_floor = 0.01f * sum / (width * width) + 1e-12f;
    for (ptrdiff_t row = 0; row < size; row++, out += out_row_stride) {
        const float *x = image + (row + CONTRAST_MARGIN) * width;
        for (ptrdiff_t i = 0; i < width; i++)
            columns[i] = center_tap * x[i] + inner_tap * (x[i - width] + x[i + width])
                         + outer_tap * (x[i - 2 * width] + x[i + 2 * width]);
        for (ptrdiff_t i = 0; i < size; i++) {
            float blurred = center_tap * columns[i + 2] + inner_tap * (columns[i + 1] + columns[i + 3])
                            + outer_tap * (columns[i] + columns[i + 4]);
            float excess = gain * (x[i + 2] - blurred);
            float intensity = x[i + 2] + noise_floor;
            out[i] = excess / (intensity + 0.6f * fabsf(excess));
        }
    }
}

/* Interleave MAP_CHANNELS planes of n magnitudes, as the square root of each times its position's gain. */
static void compress_to_map(const float *restrict planes, const float *restrict gains, ptrdiff_t n,
                            float *restrict map) {
#pragma omp simd
    for (ptrdiff_t i = 0; i < n; i++)
        UNROLLED_FOR(channel, MAP_CHANNELS) map[MAP_CHANNELS * i + channel] = sqrtf(planes[channel * n + i] * gains[i]);
}

/* Apply `filter` along one axis of a map, which has `outer_count` positions before it and `inner_count` after it. */
static void filter_axis(const BandMatrix *filter, const float *map, ptrdiff_t outer_count, ptrdiff_t inner_count,
                        float *out) {
    /* Four lines are filtered together, which hides the latency of the sums. */
    const ptrdiff_t line_count = outer_count * inner_count;
    for (ptrdiff_t first_line = 0; first_line < line_count; first_line += 4) {
        const Channels *sources[4];
        Channels *targets[4];
        UNROLLED_FOR(j, 4) {
            int32_t line = first_line + j < line_count ? first_line + j : line_count - 1;
            int32_t outer = line / (int32_t)inner_count, inner = line % (int32_t)inner_count;
            sources[j] = (const Channels *)map + outer * filter->column_count * inner_count + inner;
            targets[j] = (Channels *)out + outer * filter->row_count * inner_count + inner;
        }
        for (ptrdiff_t row = 0; row < filter->row_count; row++) {
            const float *weights = filter->weights + row * filter->bandwidth;
            ptrdiff_t offset = filter->starts[row] * inner_count;
            Channels sums[4] = {0};
            for (ptrdiff_t tap = 0; tap < filter->bandwidth; tap++, offset += inner_count)
                UNROLLED_FOR(j, 4) sums[j] += weights[tap] * sources[j][offset];
            UNROLLED_FOR(j, 4) targets[j][row * inner_count] = sums[j];
        }
    }
}

/* The products of the clipped residual `map - mean_map` with the steepest-descent image of each warp parameter.
 * `descent` holds a weighted x gradient and a weighted y gradient for each position. Returns the squared residual. */
static float correlate_residual(const float *map, const float *mean_map, const float *descent, const WarpGrid *grid,
                                float clip_limit, float *products) {
    const ptrdiff_t size = grid->size;
    Channels totals[WARP_PARAMETERS] = {0}, squares = {0};
    float residuals[size * MAP_CHANNELS];
    for (ptrdiff_t row = 0; row < size; row++) {
        const ptrdiff_t start = row * size * MAP_CHANNELS;
        for (ptrdiff_t i = 0; i < size * MAP_CHANNELS; i++) {
            float residual = map[start + i] - mean_map[start + i];
            residual = residual < clip_limit ? residual : clip_limit;
            residuals[i] = residual > -clip_limit ? residual : -clip_limit;
        }
        const Channels *gradients = (const Channels *)(descent + 2 * start);
        Channels sums[2] = {0}, moments[2] = {0}, bumps[2] = {0};
        for (ptrdiff_t i = 0; i < size; i++) {
            Channels residual = ((const Channels *)residuals)[i];
            squares += residual * residual;
            UNROLLED_FOR(axis, 2) {
                Channels product = residual * gradients[2 * i + axis];
                sums[axis] += product;
                moments[axis] += product * grid->axis[i];
                bumps[axis] += product * grid->column_bump[i];
            }
        }
        UNROLLED_FOR(axis, 2) {
            totals[4 * axis] += sums[axis];
            totals[4 * axis + 1] += moments[axis];
            totals[4 * axis + 2] += sums[axis] * grid->axis[row];
            totals[4 * axis + 3] += bumps[axis] * grid->row_bump[row];
        }
    }
    float squared_residual = 0;
    memset(products, 0, WARP_PARAMETERS * sizeof(float));
    UNROLLED_FOR(channel, MAP_CHANNELS) {
        squared_residual += squares[channel];
        UNROLLED_FOR(parameter, WARP_PARAMETERS) products[parameter] += totals[parameter][channel];
    }
    return squared_residual;
}

/* Subtract `surround` from `map_count` maps of n cells. Then multiply each cell by its weight and each map by its
 * own, and divide by the square root of the cell's root mean square over all the maps. */
static void normalize_cells(float *maps, const float *surround, ptrdiff_t map_count, ptrdiff_t n,
                            const float *cell_weights, const float *map_weights) {
    Channels *cells = (Channels *)maps;
    float gains[n];
    for (ptrdiff_t i = 0; i < n; i++) {
        Channels squares = {0};
        for (ptrdiff_t m = 0; m < map_count; m++) {
            cells[m * n + i] -= ((const Channels *)surround)[m * n + i];
            squares += cells[m * n + i] * cells[m * n + i];
        }
        gains[i] = ((squares[0] + squares[1]) + (squares[2] + squares[3]))
                   + ((squares[4] + squares[5]) + (squares[6] + squares[7]));
    }
    for (ptrdiff_t i = 0; i < n; i++)
        gains[i] = cell_weights[i] / sqrtf(sqrtf(gains[i] / (map_count * MAP_CHANNELS) + 1e-6f));
    for (ptrdiff_t m = 0; m < map_count; m++)
        for (ptrdiff_t i = 0; i < n; i++) cells[m * n + i] *= gains[i] * map_weights[m];
}
