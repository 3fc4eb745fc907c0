"""The laws behind `bothways.testing.check_family`, and rows to try them on."""
