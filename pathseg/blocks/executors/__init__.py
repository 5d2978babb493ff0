"""Where blocks are computed: on local threads, or on a Dask cluster."""
