"""The matrix that is clustered: how it is checked, scaled and read."""
