"""Histograms and trees: their graph, their learnt constants, their counts and their density."""
