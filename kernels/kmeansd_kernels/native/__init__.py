"""What compiled host code shares: the compiler settings, vectors, threads and row reading."""
