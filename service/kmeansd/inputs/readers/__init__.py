"""Each format has a reader here. `inputs.read` chooses among them by the content."""
