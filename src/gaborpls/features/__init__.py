"""From face crops to feature vectors."""
