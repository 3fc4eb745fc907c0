"""Engines and results that do not depend on the kind of model."""
