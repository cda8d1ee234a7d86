"""Running batches on a Dask cluster: one that dcv starts, or one that it is given."""
