"""What families are written against, and how they are bound to columns and multiplied."""
