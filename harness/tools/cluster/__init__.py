"""Making a run's calls on the workers of a Dask cluster."""
