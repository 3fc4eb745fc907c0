"""P(one column | others): a histogram, tilted by smooth effects. `Regressor` is one link."""
