"""A chain for rows that come in groups: each group has its own columns, and hidden effects."""
