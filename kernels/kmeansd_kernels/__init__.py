"""Clustering on arrays. `engine` is the way in; importing this package alone loads nothing heavy."""
