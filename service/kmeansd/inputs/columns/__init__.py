"""A table's cells to numbers, and its columns to features. Preparing a table starts in `tables`."""
