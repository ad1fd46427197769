"""The GPU back end: Triton kernels on CuPy arrays. `kernels/` runs on the device, and the rest on the host.

`state`, `probe`, `selfcheck`, `tiles` and `transfer` import neither CuPy nor Triton, so any machine can import them.
"""
