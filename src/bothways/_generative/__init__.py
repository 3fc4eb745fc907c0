"""Joint models P(y) P(x | y): a network of blocks, its graph, its engines and its estimators."""
