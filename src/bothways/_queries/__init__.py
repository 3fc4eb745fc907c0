"""Answers that follow from any joint distribution, on encoded rows."""
