"""A reader for each format, which `inputs.read` chooses. Text tables and workbooks share `header` and `layout`."""
