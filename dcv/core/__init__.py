"""The nouns of a run: data, splits, models, outcomes. Immutable, and free of Dask."""
