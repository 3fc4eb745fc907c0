"""P(x) as a chain of links: its rules, its order, its fit, and the sampler that completes rows."""
