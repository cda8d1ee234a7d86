"""Where jobs run: this process, a local cluster, or any Dask cluster."""
