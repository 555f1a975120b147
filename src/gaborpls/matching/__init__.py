"""Templates, distances, search and thresholds."""
