"""The LogisticRegression estimator."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from bothways._core.family import check_alpha, is_auto
from bothways._data.roles import Roles
from bothways._data.rows import Reweighted, Rows
from bothways._data.schema import Schema, column_names, locate
from bothways._data.support import Kind, Request, Support
from bothways._data.table import UserTable, recode
from bothways._data.target import Target
from bothways._data.training import Survey
from bothways._estimators.classifier import Classifier, decision_function
from bothways._estimators.graphical import Graphical
from bothways._inference.draws import Draws
from bothways._inference.fitted import Fitted
from bothways._inference.settings import Sampling
from bothways._logistic.design import Design
from bothways._logistic.engines import infer
from bothways._logistic.model import Logit
from bothways._logistic.odds import odds_table
from bothways._logistic.scales import without_duplicates
from bothways._logistic.smoothing import with_smooths
from bothways._logistic.state import LogisticState
from bothways._logistic.units import AUTO_PRIOR_SD, term_units
from bothways._queries.confounding import checked_table
from bothways._queries.contrasts import Contrast, average_at
from bothways._regression.terms import gap_shares
from bothways._storage.models import storable
from bothways._util.arguments import read_flag
from bothways._util.arrays import Array, dense
from bothways._util.messages import Absent, listed, warn
from bothways._util.scores import softmax

_NO_MARGINAL = (
    "it models P(y | x) and knows nothing of P(x). bothways.Joint(LogisticRegression()) adds that"
)


@storable
class LogisticRegression(Graphical[LogisticState], Classifier[LogisticState]):
    """P(y | x): Bernoulli for two classes, and softmax for more.

    Text and categorical columns get one coefficient for two levels, and else one for each
    level (at `alpha=0` the first is the reference). Gaps are refused, but in smoothed columns;
    `Joint` sums them out. A date or a duration is a number of days or, where it spans under three,
    of a finer unit that printing the model states.

    Parameters
    ----------
    alpha : "auto" or float, default="auto"
        "auto" is a weak normal prior on each column's own scale, so that units do not matter.
        A number is the prior's precision in the columns' units, as in scikit-learn, and 0 is
        maximum likelihood.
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
    smooth : bool or list of columns, default=False
        Gives a number a line and a penalised curve, and a column of levels shrunken effects, with
        scales that are learnt, so that units and `alpha` do not matter. A gap is evidence.
        Cycles of dates, pairs and the nodes of trees enter where the rows ask for them.
    groups : list of columns, optional
        Each of their values has its own intercept, normal with a learnt `group_sd`. That of an
        unseen value, or of a gap, is integrated out.
    monotone : dict of column to 1 or -1, optional
        The probability of the second of two classes never falls, or never rises, along that
        column. It must be among the smooth ones, and is in no pair or tree.
    """

    _column_lists = "smooth", "groups"  # which are stored as lists, whatever holds them
    decision_function = decision_function
    sample = Absent(_NO_MARGINAL)
    score_samples = Absent(_NO_MARGINAL)
    predict_joint_log_proba = Absent(_NO_MARGINAL)
    prob = Absent(_NO_MARGINAL)
    log_prob = Absent(_NO_MARGINAL)
    impute = Absent(_NO_MARGINAL)
    outlier_pvalue = Absent(_NO_MARGINAL)
    explain_outlier = Absent(_NO_MARGINAL)
    distribution = Absent(_NO_MARGINAL)
    expect = Absent(_NO_MARGINAL)
    quantile = Absent(_NO_MARGINAL)
    imputations = Absent(_NO_MARGINAL)
    prob_interval = Absent(_NO_MARGINAL)

    def __init__(
        self,
        alpha: float | Literal["auto"] = "auto",
        *,
        fit_intercept: bool = True,
        coef_prior: Callable[..., Any] | None = None,
        inference: Any = "map",
        random_state: Any = None,
        class_weight: Any = None,
        smooth: Any = False,
        groups: Any = None,
        monotone: Mapping[Hashable, int] | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.coef_prior = coef_prior
        self.inference = inference
        self.random_state = random_state
        self.class_weight = class_weight
        self.smooth = smooth
        self.groups = groups
        self.monotone = monotone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self._smooths and self.groups is None
        tags.input_tags.allow_nan = self.smooth is True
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
        """The length of each column's coefficients, in the prior's units: shape (n_features,)."""
        model = self._state.model
        return np.sqrt(np.square(self.coef_ * model.unit).sum(0) @ model.design.owners)

    @property
    def n_iter_(self) -> Array:
        """The number of Newton's steps to the mode, if that method ran: ndarray of shape (1,)."""
        return np.array([self._state.n_steps])

    def odds_ratios(
        self, prob: float = 0.95, per: Mapping[Hashable, Any] | None = None
    ) -> pd.DataFrame:
        """Return how each term multiplies the odds, with an interval.

        Parameters
        ----------
        prob : float, default=0.95
            The probability between the bounds: Wald bounds after a MAP fit, and posterior
            quantiles otherwise.
        per : dict of column to float, optional
            The step of a number, by default 1; for a date, also a timedelta. Any dict, even an
            empty one, adds the columns `event`, `per` and `reference`; without one, the heading
            names them.

        Returns
        -------
        pandas.DataFrame
            Columns `odds_ratio`, `lower` and `upper`, indexed by term. Levels are set against
            their column's first. With more than two classes the index is (class, term),
            against the first class. Curves and groups have no row.
        """
        return odds_table(self._state, self._fit.target, prob, per)

    def contrast(
        self,
        X: Any,
        changes: Mapping[Hashable, Any] | None = None,
        scale: str = "difference",
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Return how the mean probability over X's rows changes, when columns are set to values.

        It refuses where gaps in the other columns could confound it.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        changes : dict of column to (before, after), optional
            Several columns change together. Without it, each number has a row for its mean
            slope, and each level in X has one against the commonest of its column.
        scale : {"difference", "ratio", "odds_ratio"}, default="difference"
            Odds are those of the mean probabilities, against the first class.
        prob : float, default=0.95
            The probability between the bounds: Laplace's after a MAP fit, and posterior
            quantiles otherwise.

        Returns
        -------
        pandas.DataFrame
            Columns `estimate`, `lower`, `upper` and `se`, for each class but the first.
        """
        state, target = self._state, self._fit.target
        asked, encoded = Contrast.read(self._fit.schema, changes, scale, prob), self._encode(X)
        blocks = [dense(encoded[rows]) for rows in encoded.blocks(state.cells_per_row)]
        encoded.warn_of_unseen()
        if state.sampling is None and state.root is None:
            warn(
                "The bounds are NaN: this fit has no covariance. Refit with inference='posterior'."
            )
        first, *events = target.classes.tolist()
        against = f" against {first}" * (len(events) == 1 or scale == "odds_ratio")
        index = pd.Index([f"{target.name}={event}{against}" for event in events], name="event")
        known = partial(average_at, state.average), blocks, index
        shares = gap_shares(state.model.design.smooths)
        return checked_table(asked, *known, shares, lambda X: softmax(state.scores(X)).T)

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
        state = LogisticState(model, "closed-form", None, draws)
        return cls()._holding(Fitted(schema, target, state))

    def _groups(self, header: UserTable) -> list[int]:
        return _locate(self.groups, header.names, len(header.dtypes), "groups")

    def _request(self, header: UserTable) -> Request:
        groups = self._groups(header)
        if header.is_sparse and (groups or self._smooths):
            raise TypeError("smooth and groups need dense data, and X is sparse.")
        supports: Any = [(slice(None), Support()), (np.array(groups, int), Support("groups"))]
        return Request.of(supports, len(header.dtypes), complete=True)

    def _survey(self, sample: Any) -> Survey:
        survey = super()._survey(sample)
        return replace(
            survey, schema=replace(survey.schema, takes_gaps=self._smoothed(survey.schema))
        )

    @property
    def _smooths(self) -> bool:
        return self.smooth is not None and self.smooth is not False

    @property
    def _is_plain(self) -> bool:
        return not self._smooths and self.groups is None

    def _smoothed(self, schema: Schema) -> tuple[int, ...]:
        groups = schema.kind == Kind.GROUPS
        if isinstance(self.smooth, bool | np.bool_):
            return tuple(np.flatnonzero(self.smooth & ~groups & ~schema.empty).tolist())
        named = _locate(self.smooth, schema.names, schema.n_columns, "smooth")
        if both := [j for j in named if groups[j]]:
            raise ValueError(f"Column {listed(schema.named(both))} is in both smooth and groups.")
        return tuple(j for j in named if not schema.empty[j])

    def _signs(self, survey: Survey) -> dict[int, int]:
        schema = survey.schema
        (roles := Roles.read(schema.named(), None, self.monotone)).check(schema)
        if plain := [j for j in roles.signs if j not in schema.takes_gaps and not schema.empty[j]]:
            raise ValueError(
                f"monotone is for smooth columns, and {listed(schema.named(plain))} is none. "
                "Pass smooth=True, or list it there."
            )
        if roles.signs and len(survey.target.classes) > 2:
            raise ValueError(f"monotone needs two classes; y has {listed(survey.target.classes)}.")
        return roles.signs

    def _class_weights(self, target: Target, rows: Rows) -> Array | None:
        asked, classes = self.class_weight, target.classes
        if asked is None:
            return None
        if isinstance(asked, str) and asked == "balanced":
            total = rows.sum(lambda batch: np.bincount(batch.y, batch.weight, len(classes)))
            return total.sum() / np.count_nonzero(total) / np.maximum(total, 1e-300)
        if not (
            isinstance(asked, Mapping)
            and all(isinstance(w, Real) and 0 <= float(w) < np.inf for w in asked.values())
        ):
            raise ValueError(
                "class_weight must be 'balanced', or a dict of label to a weight of 0 or more; "
                f"got {asked!r}."
            )
        named = recode(classes.tolist(), list(asked))[:-1]
        if (named < 0).any() and (named >= 0).sum() < len(asked):
            raise ValueError(
                f"class_weight names {listed(asked)}, but the classes are {listed(classes)}."
            )
        return np.array([*asked.values(), 1, 1], float)[named]

    def _model(self, survey: Survey, rows: Rows) -> tuple[Logit, Rows]:
        class_weight = self._class_weights(survey.target, rows)
        check_alpha(self.alpha, or_auto=True)
        if self.coef_prior is not None and not callable(self.coef_prior):
            raise TypeError(
                f"coef_prior must be called as coef_prior(name, dims=...); got {self.coef_prior!r}."
            )
        intercept = read_flag("fit_intercept", self.fit_intercept)
        unpenalised = self.alpha == 0 and self.coef_prior is None
        smoothed, signs = survey.schema.takes_gaps, self._signs(survey)
        layout: dict[str, Any] = {"drop_first": unpenalised, "intercept": intercept}
        design = Design.lay_out(survey.schema, smoothed=smoothed, gappy=(), **layout)
        if self.coef_prior is not None and (smoothed or design.groups):
            raise ValueError(
                "coef_prior cannot be combined with smooth or groups, which bring their own "
                "priors. Edit the graph from build_model, and pass its draws to with_posterior."
            )
        if not len(design):
            raise ValueError(f"Column {listed(survey.schema.named())} has one level only.")
        classes = tuple(survey.target.coordinate)
        if smoothed or design.groups:
            class_weight = without_duplicates(design, rows, class_weight, len(classes))
        rows = rows if class_weight is None else Reweighted(rows, class_weight)
        design = design.measured(rows)  # which also refuses what no curve could be fitted to
        if smoothed:
            design = with_smooths(design, rows, len(classes), signs, **layout)
        if survey.n_unlabelled:
            warn(
                f"{survey.n_unlabelled:,} unlabelled rows are set aside: they say nothing of "
                "P(y | x). A generative model learns from them."
            )
        alpha = AUTO_PRIOR_SD**-2 if is_auto(self.alpha) else float(self.alpha)
        model = Logit(design, classes, alpha, intercept, self.coef_prior, class_weight)
        if self.coef_prior is not None:
            from bothways._logistic.graph import read_normal_prior

            return replace(model, normal=read_normal_prior(model)), rows
        if is_auto(self.alpha):
            return replace(model, units=term_units(design, rows, intercept=intercept)), rows
        return model, rows

    def _infer(self, survey: Survey, rows: Rows, sampling: Sampling | None) -> LogisticState:
        return infer(*self._model(survey, rows), sampling)

    def _build(self, survey: Survey, rows: Rows) -> Any:
        from bothways._logistic.graph import build_graph

        model, rows = self._model(survey, rows)
        return build_graph(model, rows.whole())


def _locate(columns: Any, names: Any, width: int, argument: str) -> list[int]:
    if columns is None:
        return []
    wanted = list(columns) if pd.api.types.is_list_like(columns) else [columns]
    if not all(isinstance(name, Hashable) and not isinstance(name, bool) for name in wanted):
        raise TypeError(f"{argument} must list columns; got {columns!r}.")
    return (
        sorted(set(locate(wanted, column_names(names, range(width)), argument))) if wanted else []
    )
