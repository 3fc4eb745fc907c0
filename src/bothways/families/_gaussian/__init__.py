"""The Gaussian family: its graph, its normal-Wishart posterior and its densities."""
