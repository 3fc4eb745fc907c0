"""A conformance suite for families: the same laws that hold the built-in ones."""

from typing import Any

from bothways.families import Family, Mixture

__all__ = ["check_family"]


def check_family(family: Family, X: Any = None, y: Any = None, *, random_state: int = 0) -> None:
    """Hold a family to the laws of probability that every query relies on.

    Nothing is compiled and no chain is run, so this takes seconds.

    1. The graph's log density is the closed-form log posterior plus the log evidence.
    2. The graph's gradient is zero at the fitted mode, also with gaps and unlabelled rows.
    3. The predictive density is a ratio of evidences, and sums or integrates to 1.
    4. Merged fits equal the pooled fit, and whole weights equal repeated rows.
    5. A gap equals summing or integrating that cell out.
    6. Draws agree with the density, and with the graph's own forward draws.
    7. Row order, column order and level names change no probability; nor do the units and
       offsets of real columns.
    8. Posterior draws and the posterior mean agree with the posterior's density.
    9. Leave-one-out equals a refit without the row, under the same prior.
    10. Imputed means, the terms of `explain` and the class scores agree with the density.
    11. The mass of a range or set is the sum or integral of the density, point masses included.
        Ranges of numbers are tried where the likelihood has a `logcdf`.

    What concerns a closed form applies where there is one, under a proper prior. A mixture's
    components are checked by themselves too, and its fit must lie within 0.05 nats of the mode.
    Pooling is checked under the same bins and edges.

    Parameters
    ----------
    family : bothways.families.Family
    X : table of shape (n_rows, n_features), optional
    y : array-like of shape (n_rows,), optional
        A few dozen complete, labelled rows that suit the family. By default they are made up.
    random_state : int, default=0

    Raises
    ------
    AssertionError
        Naming the first law that fails.
    """
    from bothways._conformance.case import Case
    from bothways._conformance.examples import example_rows
    from bothways._conformance.laws import LAWS
    from bothways._util.symbolic import in_float64

    if (X is None) != (y is None):
        raise ValueError("check_family takes X and y together, or neither.")
    if X is None:
        X, y = in_float64(example_rows)(family, random_state)
    if isinstance(family, Mixture):
        check_family(family.family, X, y, random_state=random_state)
    case = Case(family, X, y, random_state)
    for number, law in enumerate(LAWS, start=1):
        try:
            in_float64(law)(case)
        except Exception as error:
            message = f"{family!r} breaks law {number}. {law.__doc__}\n{error}"
            raise AssertionError(message) from error
