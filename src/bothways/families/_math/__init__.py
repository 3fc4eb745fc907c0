"""The distributions and posteriors that several families share."""
