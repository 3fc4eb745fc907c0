"""Stored models: a sealed file that holds a document in public terms."""
