"""Data in blocks that Dask holds or streams. Dask is imported only when there is such data."""
