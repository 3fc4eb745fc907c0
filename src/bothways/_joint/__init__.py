"""A conditional P(y | x) made into a joint distribution by a marginal P(x)."""
