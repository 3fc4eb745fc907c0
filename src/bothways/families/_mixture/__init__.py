"""Mixtures: their graph, the placing of their components, their counts and their density."""
