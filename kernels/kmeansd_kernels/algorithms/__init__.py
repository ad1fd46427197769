"""The clustering methods, each written once against `backends.interface.Rows`."""
