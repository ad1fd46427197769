"""The back end for sparse rows, on the CPU.

Centres are sparse too, with no more values in all than the rows have, so a Lloyd step never sweeps k × columns.
`table` scores rows in float32, `exact` measures them in float64, `labelling` joins the two, and `means` updates the
centres. `one_pass` is a shorter way to predict by a few centres. docs/exactness.md derives the bounds.
"""
