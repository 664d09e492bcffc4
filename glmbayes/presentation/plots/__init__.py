"""Plots, drawn from arrays and tables. matplotlib is imported only when one is made."""
