"""Measures the results in docs/, and writes them there. See docs/contributing.md."""
