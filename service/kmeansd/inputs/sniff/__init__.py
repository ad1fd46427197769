"""All guessing about a table: its encoding, dialect, header, data rows, decimal marks and the roles of columns."""
