"""P(y | x): its terms, its graph, its engines and its fitted state."""
