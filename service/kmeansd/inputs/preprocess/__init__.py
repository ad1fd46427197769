"""A source becomes features here, by a preprocessor that a fit learns and a prediction repeats."""
