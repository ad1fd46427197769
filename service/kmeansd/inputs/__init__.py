"""Bytes or Python objects to a matrix, table or picture (`read`, `objects`), and those to features (`prepare`)."""
