"""The LogisticRegression estimator."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bothways._data.rows import Reweighted, Rows, Survey
from bothways._data.support import Request, Support
from bothways._data.table import UserTable, recode
from bothways._data.target import Target
from bothways._estimators.classifier import Deciding
from bothways._estimators.graphical import GraphClassifier, interval_tails
from bothways._inference.draws import Draws
from bothways._inference.settings import Sampling
from bothways._inference.state import Fitted
from bothways._logistic.design import Design
from bothways._logistic.engines import infer
from bothways._logistic.model import Logit
from bothways._logistic.objective import MAX_HESSIAN_SIZE
from bothways._logistic.state import LogisticState, log_odds_ratios
from bothways._storage.models import storable
from bothways._util.arrays import Array
from bothways._util.messages import Absent, listed, warn
from bothways.families._base import check_alpha

_NO_MARGINAL = (
    "it models P(y | x) and knows nothing of P(x). bothways.Joint(LogisticRegression()) adds that"
)


@storable
class LogisticRegression(GraphClassifier[LogisticState], Deciding[LogisticState]):
    """P(y | x): Bernoulli for two classes, and softmax for more.

    Text and categorical columns get one coefficient for two levels, and else one for each
    level (at `alpha=0` the first is the reference). Gaps are refused; see `Joint`.

    Parameters
    ----------
    alpha : float, default=1
        The precision of the N(0, 1 / alpha) prior on coefficients, in the columns' own units.
        0 is maximum likelihood.
    fit_intercept : bool, default=True
        The intercept has a uniform prior on the class probabilities at the column means.
    coef_prior : callable, optional
        Replaces the normal prior. It is called as `coef_prior(name, dims=...)` inside the
        model, like `functools.partial(pm.StudentT, nu=3, sigma=2.5)`.
    inference : {"map", "posterior", "nuts"}, Posterior or NUTS, default="map"
    random_state : int or numpy.random.Generator, optional
        Seeds the posterior draws.
    class_weight : dict of label to float, or "balanced", optional
        Multiplies each row's weight. "balanced" gives every class the same total.
    """

    sample = Absent(_NO_MARGINAL)
    score_samples = Absent(_NO_MARGINAL)
    predict_joint_log_proba = Absent(_NO_MARGINAL)
    prob = Absent(_NO_MARGINAL)
    log_prob = Absent(_NO_MARGINAL)
    impute = Absent(_NO_MARGINAL)
    outlier_pvalue = Absent(_NO_MARGINAL)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        coef_prior: Callable[..., Any] | None = None,
        inference: Any = "map",
        random_state: Any = None,
        class_weight: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.coef_prior = coef_prior
        self.inference = inference
        self.random_state = random_state
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def coef_(self) -> Array:
        """Coefficients of the terms in `params_`: shape (1 or n_classes, n_terms)."""
        return self._state.point.coef[0].copy()

    @property
    def intercept_(self) -> Array:
        """Intercepts: ndarray of shape (1,) or (n_classes,)."""
        return self._state.point.intercept[0, :, 0].copy()

    @property
    def feature_importances_(self) -> Array:
        """The length of each column's coefficients, over terms and classes: shape (n_features,)."""
        squares = np.square(self.coef_).sum(0)
        return np.sqrt(np.bincount(self._state.model.design.column, squares, self.n_features_in_))

    @property
    def n_iter_(self) -> Array:
        """The number of Newton's steps to the mode, if that method ran: ndarray of shape (1,)."""
        return np.array([self._state.n_steps])

    def odds_ratios(self, prob: float = 0.89) -> pd.DataFrame:
        """Return how each term multiplies the odds, with an interval.

        Parameters
        ----------
        prob : float, default=0.89
            The probability between the bounds: Wald bounds after a MAP fit, and posterior
            quantiles otherwise.

        Returns
        -------
        pandas.DataFrame
            Columns `odds_ratio`, `lower` and `upper`, indexed by term. Levels are set against
            their column's first. With more than two classes the index is (class, term),
            against the first class.
        """
        state = self._state
        tails, logs = (
            interval_tails(prob),
            log_odds_ratios(state.model, state.stored.values["coef"]),
        )
        centre = logs.mean(0)
        if state.sampling is not None:
            bounds = np.quantile(logs, tails, axis=0)
        elif state.standard_errors is not None:
            bounds = centre + ndtri(tails)[:, None, None] * state.standard_errors
        else:
            bounds = np.full((2, *centre.shape), np.nan)
            warn(
                "The bounds are NaN: a model from to_logistic, or one of more than "
                f"{MAX_HESSIAN_SIZE:,} coefficients, has no standard errors."
            )
        design = state.model.design
        index = pd.Index(design.named(design.contrasts()[0]), name="term", tupleize_cols=False)
        if not state.model.is_binary:
            index = pd.MultiIndex.from_product([self.classes_[1:], index], names=["class", "term"])
        with np.errstate(over="ignore"):
            ratios = np.exp([centre, *bounds]).reshape(3, -1).T
        return pd.DataFrame(ratios, index, ["odds_ratio", "lower", "upper"])

    @classmethod
    def _of_scores(
        cls, design: Design, target: Target, coef: Array, intercept: Array
    ) -> "LogisticRegression":
        """Make a fitted model from class scores that are linear in the design's terms."""
        schema = replace(design.schema, complete=True)
        model = Logit(replace(design, schema=schema), tuple(target.coordinate), 0.0, True)
        values = {
            name: (value[1] - value[0] if model.is_binary else value - value.mean(0))[None]
            for name, value in {"coef": coef, "intercept": intercept}.items()
        }
        draws = Draws(
            values, {"coef": (*model.class_dims, "term"), "intercept": model.class_dims}, {}
        )
        estimator = cls()
        estimator._fitted = Fitted(schema, target, LogisticState(model, "closed-form", None, draws))
        return estimator

    def _request(self, header: UserTable) -> Request:
        return Request.of([(slice(None), Support())], len(header.dtypes), complete=True)

    def _class_weights(self, target: Target, rows: Rows) -> Array | None:
        given, classes = self.class_weight, target.classes
        if given is None:
            return None
        if isinstance(given, str) and given == "balanced":
            total = rows.sum(lambda batch: np.bincount(batch.y, batch.weight, len(classes)))
            return total.sum() / np.count_nonzero(total) / np.maximum(total, 1e-300)
        if not (
            isinstance(given, Mapping)
            and all(isinstance(w, Real) and 0 <= float(w) < np.inf for w in given.values())
        ):
            raise ValueError(
                "class_weight must be 'balanced', or a dict of label to a weight of 0 or more; "
                f"got {given!r}."
            )
        named = recode(classes.tolist(), list(given))[:-1]
        if (named < 0).any() and (named >= 0).sum() < len(given):
            raise ValueError(
                f"class_weight names {listed(given)}, but the classes are {listed(classes)}."
            )
        return np.array([*given.values(), 1, 1], float)[named]

    def _model(self, survey: Survey, rows: Rows) -> tuple[Logit, Rows]:
        class_weight = self._class_weights(survey.target, rows)
        rows = rows if class_weight is None else Reweighted(rows, class_weight)
        check_alpha(self.alpha)
        if self.coef_prior is not None and not callable(self.coef_prior):
            raise TypeError(
                f"coef_prior must be called as coef_prior(name, dims=...); got {self.coef_prior!r}."
            )
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise TypeError(f"fit_intercept must be True or False; got {self.fit_intercept!r}.")
        unpenalised = self.alpha == 0 and self.coef_prior is None
        design = Design.lay_out(survey.schema, drop_first=unpenalised, intercept=self.fit_intercept)
        if not len(design):
            raise ValueError(f"Column {listed(survey.schema.named())} has one level only.")
        design, classes = design.measured(rows), tuple(survey.target.coordinate)
        if survey.n_unlabelled:
            warn(
                f"{survey.n_unlabelled:,} unlabelled rows are set aside: they say nothing of "
                "P(y | x). A generative model learns from them."
            )
        settings = float(self.alpha), bool(self.fit_intercept), self.coef_prior, class_weight
        return Logit(design, classes, *settings), rows

    def _infer(self, survey: Survey, rows: Rows, sampling: Sampling | None) -> LogisticState:
        return infer(*self._model(survey, rows), sampling)

    def _build(self, survey: Survey, rows: Rows) -> Any:
        from bothways._logistic.graph import build_graph

        model, rows = self._model(survey, rows)
        return build_graph(model, rows.whole())

    def _facts(self) -> dict[str, str]:
        return super()._facts() | {"terms": listed(self._state.model.design.named())}
