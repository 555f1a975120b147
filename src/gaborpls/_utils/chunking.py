"""Splitting rows into chunks of bounded size."""


def ceil_divide(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def generate_row_slices(row_count: int, row_size: int, max_elements: int = 2**23) -> list[slice]:
    """Split `row_count` rows into slices of similar length, each of at most about `max_elements` elements."""
    chunk_count = max(ceil_divide(row_count * row_size, max_elements), 1)
    chunk_rows = max(ceil_divide(row_count, chunk_count), 1)
    return [slice(start, min(start + chunk_rows, row_count)) for start in range(0, row_count, chunk_rows)]
