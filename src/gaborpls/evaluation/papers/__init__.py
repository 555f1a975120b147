"""The two papers' experiments: `published` holds their results, `tables` recomputes them, `report` shows both."""
