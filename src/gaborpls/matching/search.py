"""Exact nearest-neighbor search, pruned by a proven lower bound on each distance.

Both the cosine and the squared L2 distance have the form offset(x) + offset(z) - (a x)'(b z), for per-row
factors a and b. Let a x = x^ + e and b z = z^ + f, where x^ and z^ are quantized rows with a fast product.
Then (a x)'(b z) - x^'z^ = (a x)'f + e'z^, which by Cauchy-Schwarz is at most |a x| |f| + |e| |z^|.
"""

from typing import NamedTuple

import numpy as np

from gaborpls._native import rows as native_rows
from gaborpls._native import search as native_search
from gaborpls._native import simd
from gaborpls._utils.arrays import Array, allocate_aligned, quantize_rows
from gaborpls._utils.chunking import ceil_divide, generate_row_slices
from gaborpls._utils.memory import require_memory
from gaborpls._utils.threads import native_threads

MAX_QUANTIZED_WIDTH = 2**16  # dot products of wider int8 rows can overflow int32
MAX_SEVEN_BIT_WIDTH = 512
MIN_QUERIES_PER_THREAD = 64  # with fewer, the threads partition the templates instead of the queries
MAX_QUERY_BLOCK_SIZE = 512
BYTES_PER_NEIGHBOR = 64  # estimated peak memory for each element of the result


class SearchIndex(NamedTuple):
    """Rows with their precomputed search data."""

    rows: Array
    gains: Array  # inverse norms
    bounds: Array  # shape (4, row count): the lower bound's scale, norm, error and offset
    codes: Array | None  # the quantized rows


def build_index(
    rows: Array,
    squared_norms: Array,
    metric: str,
    *,
    quantized: bool,
    packed: bool = False,
    n_jobs: int | None = None,
) -> SearchIndex:
    """With `quantized`, the bound uses int8 codes. Template codes must be `packed` for the int8 kernel."""
    codes = step_sizes = quantization_errors = None
    if quantized:
        quantize = _quantize_and_pack_templates if packed else _quantize_queries
        codes, step_sizes, quantization_errors = quantize(rows, n_jobs)
        rounding_error = 0.0
    else:
        rounding_error = float(rows.shape[1] * np.finfo(rows.dtype).eps)  # holds for any order of summation
    inverse_norms = np.empty(len(rows))
    bounds = np.empty((4, len(rows)), np.float32)
    native_search.compute_bounds(
        metric, squared_norms, step_sizes, quantization_errors, rounding_error, inverse_norms, bounds
    )
    return SearchIndex(rows, inverse_norms, bounds, codes)


def _quantize_queries(rows: Array, n_jobs: int | None) -> tuple[Array, Array, Array]:
    # AVX2 multiplies 7-bit codes faster. In high dimensions distances concentrate, and pruning needs 8 bits.
    use_seven_bits = simd.get_instruction_set() == "avx2" and rows.shape[1] <= MAX_SEVEN_BIT_WIDTH
    return quantize_rows(rows, n_jobs, 63 if use_seven_bits else 127)


def _quantize_and_pack_templates(rows: Array, n_jobs: int | None) -> tuple[Array, Array, Array]:
    panel_rows = native_rows.PANEL_ROWS
    panel_count = ceil_divide(len(rows), panel_rows)
    padded_width = ceil_divide(rows.shape[1], 4) * 4  # the int8 kernel reads four columns at a time
    panels = allocate_aligned((panel_count, panel_rows * padded_width), np.uint8)
    step_sizes = np.empty(len(rows))
    quantization_errors = np.empty(len(rows))
    for panel_slice in generate_row_slices(panel_count, panel_rows * padded_width):
        row_slice = slice(panel_slice.start * panel_rows, panel_slice.stop * panel_rows)
        codes, step_sizes[row_slice], quantization_errors[row_slice] = quantize_rows(rows[row_slice], n_jobs)
        with native_threads(n_jobs, codes.size) as n_threads:
            native_rows.pack_panels(codes, panels[panel_slice], n_threads)
    return panels, step_sizes, quantization_errors


def search_index(
    queries: SearchIndex, templates: SearchIndex, metric: str, neighbor_count: int, n_jobs: int | None
) -> tuple[Array, Array]:
    """Return the indices and distances of each query's nearest templates. Ties keep index order."""
    query_count = len(queries.rows)
    require_memory(
        BYTES_PER_NEIGHBOR * query_count * neighbor_count,
        f"A search with top={neighbor_count:,} for {query_count:,} queries",
        "Lower top, or pass fewer queries at a time.",
    )
    operation_count = (query_count + 8) * templates.rows.size  # reading the templates costs about 8 queries
    with native_threads(n_jobs, operation_count) as n_threads:
        if query_count >= MIN_QUERIES_PER_THREAD * n_threads:
            partition_count = 1
            block_count = n_threads * ceil_divide(query_count, MAX_QUERY_BLOCK_SIZE * n_threads)
            block_size = ceil_divide(query_count, block_count)
        else:
            partition_count = n_threads
            block_size = query_count
        shape = (partition_count, query_count, neighbor_count)
        distances = np.full(shape, np.inf)
        neighbor_indices = np.zeros(shape, np.int64)
        search = native_search.Search(metric, queries, templates, distances, neighbor_indices)
        search.run(queries.rows, templates.rows, block_size, n_threads)
    if partition_count == 1:
        return neighbor_indices[0], distances[0]
    return merge_results(list(neighbor_indices), list(distances), neighbor_count)


def merge_results(
    neighbor_indices: list[Array], distances: list[Array], neighbor_count: int
) -> tuple[Array, Array]:
    """Select each query's nearest neighbors from the results of several gallery partitions."""
    all_indices = np.concatenate(neighbor_indices, axis=1)
    all_distances = np.concatenate(distances, axis=1)
    rows = np.arange(len(all_distances))[:, None]
    columns = np.lexsort((all_indices, all_distances))[:, :neighbor_count]
    return all_indices[rows, columns], all_distances[rows, columns]


def compute_paired_distances(queries: SearchIndex, templates: SearchIndex, metric: str) -> Array:
    """Return the distance from each query to the template in the same row."""
    distances = np.empty(len(queries.rows))
    inverse_norm_products = queries.gains * templates.gains
    native_search.compute_paired_distances(
        metric, queries.rows, templates.rows, inverse_norm_products, distances
    )
    return distances
