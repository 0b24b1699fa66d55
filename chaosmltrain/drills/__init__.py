"""A target and a scenario make an experiment."""
