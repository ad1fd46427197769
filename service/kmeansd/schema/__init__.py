"""What callers send and receive: options, results, records, errors and limits."""
