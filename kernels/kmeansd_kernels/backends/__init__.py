"""Places where rows can live and be compared with centres."""
