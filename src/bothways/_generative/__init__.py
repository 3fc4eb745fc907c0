"""Joint models P(y) P(x | y): their graph, their engines and their fitted state."""
