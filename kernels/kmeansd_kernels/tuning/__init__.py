"""Every fitted threshold, with its basis. None decides whether a label is exact.

There is a file for each layer, so that changing one threshold does not recompile every kernel.
"""
