"""The cells of a table that are most likely to be wrong."""
