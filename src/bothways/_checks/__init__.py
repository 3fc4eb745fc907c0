"""Whole tables under review: real ones for wrong cells, and generated ones for what they lost."""
