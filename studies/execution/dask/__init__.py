"""The Dask executor, and the local cluster that it starts by default."""
