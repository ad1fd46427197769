"""Running stored jobs: a supervisor thread owns the database side, and its child process does the fitting."""
