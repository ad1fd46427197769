"""Every fitted threshold, with its basis. None of them changes whether a label is exact."""
