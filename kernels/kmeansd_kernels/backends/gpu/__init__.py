"""The tuned GPU back end: Triton kernels on CuPy arrays. `kernels/` runs on the device, and the rest on the host."""
