"""Reads files and Python objects into a source, and turns a source into features.

`read` and `objects` pick one of the `readers`, which leave their guessing to `sniff`. `preprocess` makes the features.
"""
