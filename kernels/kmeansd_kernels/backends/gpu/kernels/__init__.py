"""Triton kernels. Row numbers are 32-bit, and every offset into a matrix is 64-bit. `x` is rows, and `c` is centres.

Each program strides through its work, so a list whose length only the device knows needs no trip to the host.
"""
