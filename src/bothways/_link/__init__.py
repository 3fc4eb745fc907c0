"""P(one column | others): a histogram that the columns move and tilt. `Regressor` is one link."""
