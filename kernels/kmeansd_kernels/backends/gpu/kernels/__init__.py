"""Triton kernels. Row numbers are 32-bit, and every offset into a matrix is 64-bit.

Each program strides through its work, so a list whose length only the device knows needs no trip to the host.
"""
