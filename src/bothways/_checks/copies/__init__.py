"""Whether generated rows can stand in for real ones, and what they give away."""
