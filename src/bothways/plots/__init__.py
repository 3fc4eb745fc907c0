"""Pictures that ArviZ and scikit-learn's displays lack. Each takes and returns Matplotlib axes."""

from bothways.plots._boundary import decision_boundary
from bothways.plots._densities import class_densities
from bothways.plots._effect import effect
from bothways.plots._explain import explain
from bothways.plots._gaps import gaps, imputed
from bothways.plots._generated import generated

__all__ = [
    "class_densities",
    "decision_boundary",
    "effect",
    "explain",
    "gaps",
    "generated",
    "imputed",
]
