"""Turns a source into features, by a preprocessor that a fit learns and a prediction repeats. Start at `prepare`."""
