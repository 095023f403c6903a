"""The store: journals, and the little that processes share beside them."""
