"""The engine of every additive model: terms, their search, smoothing and Laplace's method."""
