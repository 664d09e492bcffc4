"""Survival curves and checks for censored outcomes."""
