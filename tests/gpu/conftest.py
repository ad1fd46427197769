import sys

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]  # Triton is built for Linux alone
