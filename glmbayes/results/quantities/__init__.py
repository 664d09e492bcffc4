"""Quantities derived from the posterior draws, and the populations that they average over."""
