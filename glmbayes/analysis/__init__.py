"""ANOVA, influence, checks, comparison and effects: functions of a fitted model."""
