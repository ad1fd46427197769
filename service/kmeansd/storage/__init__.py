"""Datasets, models and jobs at rest: rows in a database, and a folder of files for each. See docs/storage.md."""
