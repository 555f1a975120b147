"""Registration and the multi-rate descriptor, in one pass per face.

`gaborpls.features.registration` and `gaborpls.features.descriptor` compute the tables, and explain the methods.
A warp is the coefficients of the basis (1, u, v, bump), for the displacement in u and then in v. The coordinates
u and v run from -1 to 1 across a face's box. Each thread has its own `Workspace`.
"""
cimport cython
from cython.parallel cimport prange
from libc.math cimport sqrtf
from libc.stdint cimport int8_t, int32_t
from libc.string cimport memcpy, memset

from fft cimport (ForwardTransform, InverseTransform, allocate_floats, apply_filter, compute_spectrum,
                  get_data_pointer, plan_forward_transform, plan_inverse_transform)
from loops cimport (CONTRAST_MARGIN, MAP_CHANNELS, WARP_PARAMETERS, BandMatrix, SimdDispatchTable, WarpGrid,
                    get_dispatch_table)
from parallel cimport InterruptState, create_interrupt_state, get_thread_index, poll_interrupt, raise_if_interrupted

cdef enum:
    MAX_RATES = 2
    MAX_THREADS = 64
    YAW_PARAMETER = 3  # the bump's displacement in u

CHANNEL_COUNT = MAP_CHANNELS
MARGIN_PIXELS = CONTRAST_MARGIN


cdef struct Source:
    const float *pixels
    int size
    float scale  # pixels per unit of u and v


cdef struct MapFilter:
    BandMatrix vertical, horizontal


cdef WarpGrid read_grid(grid) except *:
    cdef const float *values = <const float *> get_data_pointer(grid)
    cdef Py_ssize_t size = grid.shape[1]
    return WarpGrid(values, values + size, values + 2 * size, size)


cdef BandMatrix read_band_matrix(matrix) except *:
    row_count, bandwidth = matrix.weights.shape
    return BandMatrix(<const float *> get_data_pointer(matrix.weights),
                      <const int32_t *> get_data_pointer(matrix.starts), row_count, matrix.column_count, bandwidth)


cdef MapFilter read_map_filter(matrices) except *:
    return MapFilter(read_band_matrix(matrices[0]), read_band_matrix(matrices[1]))


cdef void filter_map(const SimdDispatchTable *simd, const MapFilter *map_filter, const float *source, float *scratch,
                     float *out) noexcept nogil:
    simd.filter_axis(&map_filter.vertical, source, 1, map_filter.horizontal.column_count, scratch)
    simd.filter_axis(&map_filter.horizontal, scratch, map_filter.vertical.row_count, 1, out)


cdef void compose_transform(const float *warp, int source_size, float scale, float *transform) noexcept nogil:
    """The coefficients that give the pixel coordinates of a warped point in a square source."""
    cdef int i
    for i in range(WARP_PARAMETERS):
        transform[i] = scale * warp[i]
    transform[0] += 0.5 * (source_size - 1)
    transform[4] += 0.5 * (source_size - 1)
    transform[1] += scale
    transform[6] += scale


cdef void warp_source(const SimdDispatchTable *simd, Source source, const WarpGrid *grid, const float *warp,
                      float *out) noexcept nogil:
    cdef float[WARP_PARAMETERS] transform
    compose_transform(warp, source.size, source.scale, transform)
    simd.warp_image(source.pixels, source.size, grid, transform, out)


@cython.final
cdef class MapFilterBank:
    """From a source and a warp to Gabor maps. The second rate, if any, has twice the stride of the first."""

    cdef list owned
    cdef WarpGrid grid
    cdef ForwardTransform forward
    cdef InverseTransform[MAX_RATES] inverses
    cdef Py_ssize_t[MAX_RATES] map_sizes, map_counts
    cdef Py_ssize_t size
    cdef bint has_strong_inhibition
    cdef float *crop
    cdef float *magnitudes
    cdef float *gains
    cdef float *map

    def __init__(self, bank):
        self.owned = [bank]
        self.grid = read_grid(bank.grid)
        self.size = bank.size
        self.has_strong_inhibition = bank.has_strong_inhibition
        self.forward = plan_forward_transform(self.owned, bank.fold_tables[0], bank.size, 0)
        for rate, tables in enumerate(bank.fold_tables):
            self.map_sizes[rate] = bank.map_sizes[rate]
            self.map_counts[rate] = tables.filter_count // MAP_CHANNELS
            self.inverses[rate] = plan_inverse_transform(self.owned, tables, bank.map_sizes[rate], (0, 0))
        sample_count = self.map_sizes[0] * self.map_sizes[0]
        self.crop = allocate_floats(self.owned, self.grid.size * self.grid.size)
        self.magnitudes = allocate_floats(self.owned, max(self.map_counts) * MAP_CHANNELS * sample_count)
        self.gains = allocate_floats(self.owned, sample_count)
        self.map = allocate_floats(self.owned, MAP_CHANNELS * sample_count)

    cdef void load_face(self, const SimdDispatchTable *simd, Source source, const float *warp) noexcept nogil:
        warp_source(simd, source, &self.grid, warp, self.crop)
        simd.compute_local_contrast(self.crop, self.size, self.forward.image, self.forward.column_count)
        compute_spectrum(simd, &self.forward)

    cdef void filter_rate(self, const SimdDispatchTable *simd, Py_ssize_t rate) noexcept nogil:
        """Compute the magnitudes of one rate, in order. The first rate's determine the inhibition of both."""
        cdef InverseTransform *inverse = &self.inverses[rate]
        cdef Py_ssize_t i, j
        cdef Py_ssize_t size = self.map_sizes[rate]
        cdef Py_ssize_t filter_count = self.map_counts[rate] * MAP_CHANNELS
        for i in range(filter_count):
            apply_filter(simd, &self.forward, inverse, i)
            simd.compute_magnitudes(inverse.response, inverse.row_stride, size, size, 1,
                                    self.magnitudes + i * size * size)
        if rate:
            for i in range(size):
                for j in range(size):
                    self.gains[i * size + j] = self.gains[2 * (i * self.map_sizes[0] + j)]
            return
        simd.compute_inhibition_gains(self.magnitudes, filter_count, size * size, self.gains)
        if self.has_strong_inhibition:
            for i in range(size * size):
                self.gains[i] *= sqrtf(self.gains[i])

    cdef float *compress_map(self, const SimdDispatchTable *simd, Py_ssize_t rate, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t sample_count = self.map_sizes[rate] * self.map_sizes[rate]
        simd.compress_to_map(self.magnitudes + index * MAP_CHANNELS * sample_count, self.gains, sample_count, self.map)
        return self.map


cdef struct Schedule:
    # See `MeanFace`. Each pointer has one entry per round.
    const float *mean_map
    const float *descent_images
    const float *step_matrices
    const int32_t *iteration_counts
    Py_ssize_t round_count


@cython.final
cdef class Registrar:
    """Inverse-compositional Lucas-Kanade. A round filters the source once, and each iteration warps that map."""

    cdef list owned
    cdef MapFilterBank bank
    cdef WarpGrid map_grid
    cdef MapFilter summary_filter
    cdef const int32_t[::1] mirror_order, half_indices
    cdef float map_scale, residual_limit, step_limit
    cdef Py_ssize_t value_count
    cdef float *warped_map
    cdef float *scratch

    def __init__(self, plan):
        self.owned = [plan]
        self.bank = MapFilterBank(plan.bank)
        self.map_grid = read_grid(plan.map_grid)
        self.summary_filter = read_map_filter(plan.summary_filter)
        self.mirror_order = plan.mirror_order
        self.half_indices = plan.half_indices
        self.map_scale = plan.map_scale
        self.residual_limit = plan.residual_limit
        self.step_limit = plan.step_limit
        self.value_count = self.map_grid.size * self.map_grid.size * MAP_CHANNELS
        self.warped_map = allocate_floats(self.owned, self.value_count)
        self.scratch = allocate_floats(self.owned, self.value_count)

    cdef void register_face(self, const SimdDispatchTable *simd, Source source, const Schedule *schedule, float *warp,
                            float *summary) noexcept nogil:
        """Refine `warp` in place, and fill `summary` with the symmetric part of the registered map."""
        cdef float[WARP_PARAMETERS] increment, transform
        cdef Py_ssize_t round_index, i, _
        cdef float *face_map
        for round_index in range(schedule.round_count):
            self.bank.load_face(simd, source, warp)
            self.bank.filter_rate(simd, 0)
            face_map = self.bank.compress_map(simd, 0, 0)
            simd.standardize_vector(face_map, self.value_count, face_map)
            memcpy(self.warped_map, face_map, self.value_count * sizeof(float))
            memset(increment, 0, sizeof(increment))
            for _ in range(schedule.iteration_counts[round_index]):
                self.take_step(simd, schedule, round_index, warp, increment)
                compose_transform(increment, self.map_grid.size, self.map_scale, transform)
                simd.warp_map(face_map, &self.map_grid, transform, self.warped_map)
        filter_map(simd, &self.summary_filter, self.warped_map, self.scratch, self.warped_map)
        for i in range(self.half_indices.shape[0]):
            summary[i] = self.warped_map[self.half_indices[i]] + self.warped_map[self.mirror_order[i]]
        simd.standardize_vector(summary, self.half_indices.shape[0], summary)

    cdef void take_step(self, const SimdDispatchTable *simd, const Schedule *schedule, Py_ssize_t round_index,
                        float *warp, float *increment) noexcept nogil:
        """The step matrix multiplies the residual's products, followed by the current warp for the ridge."""
        cdef float[2 * WARP_PARAMETERS] terms
        cdef const float *step_matrix = schedule.step_matrices + round_index * 2 * WARP_PARAMETERS * WARP_PARAMETERS
        cdef float step
        cdef int i, j
        simd.correlate_residual(self.warped_map, schedule.mean_map,
                                schedule.descent_images + round_index * 2 * self.value_count, &self.map_grid,
                                self.residual_limit, terms)
        memcpy(&terms[WARP_PARAMETERS], warp, WARP_PARAMETERS * sizeof(float))
        for i in range(WARP_PARAMETERS):
            step = 0
            for j in range(2 * WARP_PARAMETERS):
                step += step_matrix[i * 2 * WARP_PARAMETERS + j] * terms[j]
            step = min(max(step, -self.step_limit), self.step_limit)
            warp[i] -= step
            increment[i] -= step


@cython.final
cdef class Descriptor:
    """From a source and its warp to float features: each rate's cells, and then the chroma."""

    cdef list owned
    cdef MapFilterBank bank
    cdef MapFilter[MAX_RATES] pooling_filters, surround_filters
    cdef WarpGrid chroma_grid
    cdef const float[::1] cell_weights, yaw_weights, map_weights, chroma_weights
    cdef const int32_t[::1] mirror_order
    cdef float mirror_weight, max_yaw
    cdef float *cells
    cdef float *surround
    cdef float *weights
    cdef float *scratch

    def __init__(self, plan):
        self.owned = [plan]
        self.bank = MapFilterBank(plan.bank)
        for rate in range(MAX_RATES):
            self.pooling_filters[rate] = read_map_filter(plan.pooling_filters[rate])
            self.surround_filters[rate] = read_map_filter(plan.surround_filters[rate])
        self.chroma_grid = read_grid(plan.chroma_grid)
        self.cell_weights = plan.cell_weights
        self.yaw_weights = plan.yaw_weights
        self.map_weights = plan.map_weights
        self.chroma_weights = plan.chroma_weights
        self.mirror_order = plan.mirror_order
        self.mirror_weight = plan.mirror_weight
        self.max_yaw = plan.max_yaw
        self.cells = allocate_floats(self.owned, len(plan.mirror_order))
        self.surround = allocate_floats(self.owned, len(plan.mirror_order))
        self.weights = allocate_floats(self.owned, len(plan.cell_weights))
        self.scratch = allocate_floats(self.owned, MAP_CHANNELS * plan.bank.map_sizes[0] ** 2)

    cdef void describe_face(self, const SimdDispatchTable *simd, Source source, Source chroma, const float *warp,
                            float *out) noexcept nogil:
        cdef float yaw = min(max(warp[YAW_PARAMETER], -self.max_yaw), self.max_yaw)
        cdef float *cells = self.cells
        cdef const float *weights = self.weights
        cdef const float *map_weights = &self.map_weights[0]
        cdef Py_ssize_t rate, i, cell_count
        for i in range(self.cell_weights.shape[0]):
            self.weights[i] = self.cell_weights[i] + yaw * self.yaw_weights[i]
        self.bank.load_face(simd, source, warp)
        for rate in range(MAX_RATES):
            cell_count = self.pool_rate(simd, rate, cells)
            simd.normalize_cells(cells, self.surround, self.bank.map_counts[rate], cell_count, weights, map_weights)
            cells += self.bank.map_counts[rate] * cell_count * MAP_CHANNELS
            weights += cell_count
            map_weights += self.bank.map_counts[rate]
        self.sample_chroma(simd, chroma, warp, cells)
        for i in range(self.mirror_order.shape[0]):
            out[i] = self.cells[i] + self.mirror_weight * self.cells[self.mirror_order[i]]

    cdef Py_ssize_t pool_rate(self, const SimdDispatchTable *simd, Py_ssize_t rate, float *cells) noexcept nogil:
        """Fill `cells` and `self.surround` for each scale of one rate. Returns the cell count of a scale."""
        cdef MapFilter *pooling = &self.pooling_filters[rate]
        cdef Py_ssize_t cell_count = pooling.vertical.row_count * pooling.horizontal.row_count
        cdef Py_ssize_t scale, offset
        self.bank.filter_rate(simd, rate)
        for scale in range(self.bank.map_counts[rate]):
            offset = scale * cell_count * MAP_CHANNELS
            filter_map(simd, pooling, self.bank.compress_map(simd, rate, scale), self.scratch, cells + offset)
            simd.standardize_vector(cells + offset, cell_count * MAP_CHANNELS, cells + offset)
            filter_map(simd, &self.surround_filters[rate], cells + offset, self.scratch, self.surround + offset)
        return cell_count

    cdef void sample_chroma(self, const SimdDispatchTable *simd, Source chroma, const float *warp,
                            float *out) noexcept nogil:
        cdef Py_ssize_t i, _
        cdef Py_ssize_t cell_count = self.chroma_weights.shape[0]
        if not chroma.size:
            memset(out, 0, 2 * cell_count * sizeof(float))
            return
        for _ in range(2):
            warp_source(simd, chroma, &self.chroma_grid, warp, out)
            for i in range(cell_count):
                out[i] *= self.chroma_weights[i]
            chroma.pixels += chroma.size * chroma.size
            out += cell_count


@cython.final
cdef class Workspace:
    """One thread's FFT plans and buffers, for sources of `source_size` pixels."""

    cdef list owned
    cdef Registrar registrar
    cdef Descriptor descriptor
    cdef float *normalized
    cdef float *features

    def __init__(self, registration_plan, descriptor_plan, source_size):
        self.owned = []
        self.registrar = Registrar(registration_plan)
        self.normalized = allocate_floats(self.owned, source_size * source_size)
        if descriptor_plan is not None:
            self.descriptor = Descriptor(descriptor_plan)
            feature_count = len(descriptor_plan.mirror_order) + len(registration_plan.half_indices)
            self.features = allocate_floats(self.owned, feature_count)

    cdef bint register_face(self, const SimdDispatchTable *simd, Source *source, const Schedule *schedule, float *warp,
                            float *summary) noexcept nogil:
        """Returns False, with no output, for a constant source."""
        if not simd.normalize_range(source.pixels, source.size * source.size, self.normalized):
            return False
        source.pixels = self.normalized
        self.registrar.register_face(simd, source[0], schedule, warp, summary)
        return True

    cdef void extract_features(self, const SimdDispatchTable *simd, Source source, Source chroma,
                               const Schedule *schedule, float summary_weight, float *warp, int8_t *out) noexcept nogil:
        cdef Py_ssize_t i
        cdef Py_ssize_t summary_start = self.descriptor.mirror_order.shape[0]
        cdef Py_ssize_t feature_count = summary_start + self.registrar.half_indices.shape[0]
        cdef double quantization_error
        if not self.register_face(simd, &source, schedule, warp, self.features + summary_start):
            return
        self.descriptor.describe_face(simd, source, chroma, warp, self.features)
        for i in range(summary_start, feature_count):
            self.features[i] *= summary_weight
        simd.quantize_row_f32(self.features, feature_count, 127, out, &quantization_error)


cdef Schedule read_schedule(mean_face) except *:
    return Schedule(
        <const float *> get_data_pointer(mean_face.map), <const float *> get_data_pointer(mean_face.descent_images),
        <const float *> get_data_pointer(mean_face.step_matrices),
        <const int32_t *> get_data_pointer(mean_face.iteration_counts), len(mean_face.iteration_counts)
    )


cdef int list_workspaces(list workspaces, void **pointers) except -1:
    for i, workspace in enumerate(workspaces):
        pointers[i] = <void *> <Workspace?> workspace
    return len(workspaces)


def register_faces(const float[:, :, ::1] crops, float scale, mean_face, float[:, ::1] warps, float[:, ::1] summaries,
                   list workspaces):
    """Refine `warps` and fill `summaries`, with one thread per workspace. Rows of constant crops are not written."""
    cdef const SimdDispatchTable *simd = get_dispatch_table()
    cdef Schedule schedule = read_schedule(mean_face)
    cdef InterruptState interrupt_state = create_interrupt_state()
    cdef void *pointers[MAX_THREADS]
    cdef int n_threads = list_workspaces(workspaces, pointers)
    cdef Py_ssize_t i
    cdef Source source
    for i in prange(crops.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        if not poll_interrupt(&interrupt_state):
            source = Source(&crops[i, 0, 0], crops.shape[1], scale)
            (<Workspace> pointers[get_thread_index()]).register_face(
                simd, &source, &schedule, &warps[i, 0], &summaries[i, 0]
            )
    raise_if_interrupted()


def extract_features(const float[:, :, ::1] crops, const float[:, :, :, ::1] chroma, float scale, mean_face,
                     float summary_weight, float[:, ::1] warps, int8_t[:, ::1] out, list workspaces):
    """As `register_faces`, and then the descriptor and the summary go to `out`. `chroma` may be None."""
    cdef const SimdDispatchTable *simd = get_dispatch_table()
    cdef Schedule schedule = read_schedule(mean_face)
    cdef InterruptState interrupt_state = create_interrupt_state()
    cdef void *pointers[MAX_THREADS]
    cdef int n_threads = list_workspaces(workspaces, pointers)
    cdef int chroma_size = 0 if chroma is None else chroma.shape[2]
    cdef float chroma_scale = scale * chroma_size / crops.shape[1]
    cdef const float *chroma_pixels = NULL
    if chroma_size:
        chroma_pixels = &chroma[0, 0, 0, 0]
    cdef Py_ssize_t i
    for i in prange(crops.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        if not poll_interrupt(&interrupt_state):
            (<Workspace> pointers[get_thread_index()]).extract_features(
                simd, Source(&crops[i, 0, 0], crops.shape[1], scale),
                Source(chroma_pixels + 2 * i * chroma_size * chroma_size, chroma_size, chroma_scale),
                &schedule, summary_weight, &warps[i, 0], &out[i, 0]
            )
    raise_if_interrupted()


def warp_crops(const float[:, :, ::1] crops, float scale, grid, const float[:, ::1] warps, float[:, :, ::1] out):
    cdef const SimdDispatchTable *simd = get_dispatch_table()
    cdef WarpGrid warp_grid = read_grid(grid)
    cdef Py_ssize_t i
    with nogil:
        for i in range(crops.shape[0]):
            warp_source(simd, Source(&crops[i, 0, 0], crops.shape[1], scale), &warp_grid, &warps[i, 0], &out[i, 0, 0])
