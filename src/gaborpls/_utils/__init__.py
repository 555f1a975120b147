"""Domain-independent utilities: validation, threads, linear algebra, labels and text."""
