"""Conditional logistic regression: the likelihood of matched sets, given their numbers of cases."""
