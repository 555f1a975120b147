"""Atomically written persistent formats: the model file and the embedding store."""
