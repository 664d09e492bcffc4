"""Results that only a censored outcome, or a time to an event, has."""
