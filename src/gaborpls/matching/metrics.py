"""The names of the distance metrics, and the choice of metric for one-dimensional embeddings."""

METRICS = ("cosine", "l1", "l2", "whitened_cosine")


def resolve_metric(metric: str, is_one_dimensional: bool) -> str:
    """Return "l2" for a cosine metric in one dimension, where a cosine distinguishes only the two signs."""
    return "l2" if is_one_dimensional and metric.endswith("cosine") else metric
