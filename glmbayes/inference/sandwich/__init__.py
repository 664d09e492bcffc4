"""The sandwich adjustment of a posterior, for sampling weights, clusters and `robust=True`."""
