"""Simulation-based calibration (Talts et al., 2018), and a way to hold a Gaussian prior fixed.

Parameters are drawn from the prior and rows from them, by NumPy and SciPy alone. The rank of the
true value among draws from a correct posterior is then uniform. Rejecting a simulation for what
its observed data look like leaves that intact.
"""

import warnings
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning

import bothways as bw
from bothways._regression.terms import Bases
from bothways.families import Gaussian, Mixture, Moments, Tree
from bothways.families._gaussian import wishart
from bothways.families._tree import form
from bothways.families._tree.prior import TreePrior

N_RANKED = 49  # draws that the truth is ranked among


@contextmanager
def fixed_gaussian_prior(mean, variance, mean_strength=wishart.MEAN_STRENGTH):
    """Give Gaussian priors this centre and these variances (Series by column), not the data's."""

    def describe(moments, columns):
        centre, within = (v[columns.names].to_numpy(float) for v in (mean, variance))
        return replace(columns, mean=centre, sd=np.sqrt(within), within_variance=within)

    with (
        mock.patch.object(Moments, "describe", describe),
        mock.patch.object(wishart, "MEAN_STRENGTH", mean_strength),
    ):
        yield


def posterior(model, X, y):
    """Fit, and return the engine's name and each variable's draws along one axis."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the chains are short on purpose
        warnings.filterwarnings("ignore", ".*nearly flat prior")  # here it is not flat
        model.fit(X, y)
    draws = model.to_arviz().posterior
    return model.engine_, {name: v.values[0] for name, v in draws.data_vars.items()}


def draw_labels(rng, n_rows, n_unlabelled):
    """Two classes under Dirichlet(1), each with a labelled row."""
    while True:
        share = rng.dirichlet([1, 1])
        y = rng.choice(2, n_rows, p=share)
        if len(set(y[n_unlabelled:])) == 2:
            return share, y, np.where(np.arange(n_rows) < n_unlabelled, np.nan, y)


def discrete(rng, settings, n_unlabelled=0):
    """Naive Bayes on three two-level columns and one of three levels, a tenth of cells hidden."""
    while True:
        share, y, labels = draw_labels(rng, 12 + n_unlabelled, n_unlabelled)
        chance, levels = rng.beta(2, 2, (2, 3)), rng.dirichlet([2, 2, 2], 2)
        X = pd.DataFrame(rng.random((len(y), 3)) < chance[y], columns=list("abc"), dtype=float)
        X["d"] = pd.Categorical([rng.choice(3, p=levels[k]) for k in y], range(3))
        X = X.mask(rng.random(X.shape) < 0.1)
        if (X.nunique() > 1).all():
            break
    truth = {"class_probability": share, "probability": chance, "level_probability": levels}

    def quantities(p):
        yes = p["probability"]
        return {
            "class share": p["class_probability"][..., 0],
            "probability": yes[..., 0, 0],
            "difference between classes": yes[..., 1, 1] - yes[..., 0, 1],
            "squared separation": np.square(yes[..., 1, :] - yes[..., 0, :]).sum(-1),
            "level": p["level_probability"][..., 1, 2],
        }

    engine, draws = posterior(bw.NaiveBayes(**settings), X, labels)
    return engine, quantities(truth), quantities(draws)


def gaussian(rng, settings, covariance="full", shared=False, n_unlabelled=0, hidden=0.0):
    """Three Gaussian columns in unequal units. The means' prior is tight, so classes overlap."""
    alpha, strength, names = 2.5, 1.0, list("abc")
    centre, variance = np.array([5.0, -20, 0]), np.array([1, 100, 0.01])
    while True:
        share, y, labels = draw_labels(rng, 14 + n_unlabelled, n_unlabelled)
        if covariance == "full":
            precision = stats.wishart(alpha + 4, np.diag(1 / (alpha * variance))).rvs(2, rng)
        else:
            precision = rng.gamma(alpha / 2 + 1, 2 / (alpha * variance), (2, 3))[
                ..., None
            ] * np.eye(3)
        spread = np.linalg.inv(precision)[[0, 0] if shared else [0, 1]]
        root = np.linalg.cholesky(spread)
        mean = centre + (root @ rng.standard_normal((2, 3, 1)))[..., 0] / np.sqrt(strength)
        X = pd.DataFrame(
            mean[y] + (root[y] @ rng.standard_normal((len(y), 3, 1)))[..., 0], None, names
        )
        X = X.mask(rng.random(X.shape) < hidden)
        if X.count().min() > 1:
            break

    def quantities(share, mean, spread):
        whitened = np.linalg.solve(
            np.linalg.cholesky(spread), (mean[..., 1, :] - centre)[..., None]
        )
        found = {
            "class share": share[..., 0],
            "mean": mean[..., 0, 0],
            "difference between classes": mean[..., 1, 1] - mean[..., 0, 1],
            "log variance": np.log(spread[..., 2, 2]),
            "log determinant": np.linalg.slogdet(spread)[1],
            "distance of a mean": np.square(whitened).sum((-2, -1)),
        }
        correlation = spread[..., 0, 1] / np.sqrt(spread[..., 0, 0] * spread[..., 1, 1])
        return found | ({"correlation": correlation} if covariance == "full" else {})

    model = bw.GenerativeClassifier(Gaussian(covariance, shared, alpha), **settings)
    with fixed_gaussian_prior(pd.Series(centre, names), pd.Series(variance, names), strength):
        engine, draws = posterior(model, X, labels)
    drawn = (
        draws["covariance"] if covariance == "full" else draws["variance"][..., None] * np.eye(3)
    )
    return (
        engine,
        quantities(share, mean, spread[1]),
        quantities(draws["class_probability"], draws["mean"], drawn if shared else drawn[:, 1]),
    )


def trees(rng, settings, components=1):
    """A chain a -> b -> c of three levels each, in each component, with a fifth of cells hidden."""
    alpha, (share, y, _) = 4.5, draw_labels(rng, 30, 0)
    weight = rng.dirichlet([2] * components, 2)
    rows = rng.dirichlet([alpha / 3] * 3, (2, components, 7))  # a's, and three each of b and c
    X = np.zeros((len(y), 3), int)
    for cells, k in zip(X, y, strict=True):
        tables = rows[k, rng.choice(components, p=weight[k])]
        for j, first in enumerate([0, 1, 4]):
            cells[j] = rng.choice(3, p=tables[first + (cells[j - 1] if j else 0)])
    X = pd.DataFrame(X, columns=list("abc")).astype(pd.CategoricalDtype(range(3)))

    def quantities(share, weight, rows):  # none depends on the order of the components
        a, b, c = rows[..., 0, :], rows[..., 1:4, :], rows[..., 4:, :]
        cells = np.einsum("...m,...ma,...mab,...mbc->...abc", weight, a, b, c)
        return {
            "class share": share[..., 0],
            "a root's level": cells[..., 0, 0, :, :].sum((-2, -1)),
            "a leaf's level": cells[..., 1, :, :, 2].sum((-2, -1)),
            "agreement of the ends": np.einsum("...aba->...", cells[..., 0, :, :, :]),
            "concentration": np.square(cells[..., 1, :, :, :]).sum((-3, -2, -1)),
        }

    def flat_prior(forest, counts, *_):
        return TreePrior(np.full(counts.shape, 1 / 3), np.full(3, alpha))

    tree = Tree(alpha=alpha, edges=[("a", "b"), ("b", "c")])
    family = tree if components == 1 else Mixture(tree, components)
    with mock.patch.object(form, "tree_prior", flat_prior):
        engine, draws = posterior(
            bw.GenerativeClassifier(family, **settings), X.mask(rng.random(X.shape) < 0.2), y
        )
    tables = draws["table_probability"].reshape(-1, *rows.shape)
    found = draws["class_probability"], draws.get("weight", np.ones(tables.shape[:3])), tables
    return engine, quantities(share, weight, rows), quantities(*found)


def logistic(rng, settings, n_classes=2):
    """Two correlated, uncentred columns; a uniform prior on the probabilities at their means."""
    while True:
        X = [3, -1] + rng.standard_normal((20 * n_classes, 2)) @ [[1, 0.5], [0, 1]]
        coef = rng.standard_normal((n_classes, 2))
        coef[0] *= n_classes > 2  # two classes have one set of coefficients
        at_mean = np.log(rng.dirichlet(np.ones(n_classes)))
        y = (at_mean + (X - X.mean(0)) @ coef.T + rng.gumbel(size=(len(X), n_classes))).argmax(1)
        if np.bincount(y, minlength=n_classes).min() >= 3:
            break

    def quantities(coef, intercept):
        return {
            "first coefficient": coef[..., 0],
            "second coefficient": coef[..., 1],
            "intercept": intercept,
            "log-odds at the means": intercept + coef @ X.mean(0),
            "squared length": np.square(coef).sum(-1),
        }

    engine, draws = posterior(bw.LogisticRegression(1, **settings), X, y)
    found = [draws[name] for name in ["coef", "intercept"]]
    slope = coef[1] - coef[0]
    return (
        engine,
        quantities(slope, at_mean[1] - at_mean[0] - slope @ X.mean(0)),
        quantities(*(v if n_classes == 2 else v[:, 1] - v[:, 0] for v in found)),
    )


def hierarchical(rng, settings):
    """A curve in one column and eight groups, with every width drawn from its prior."""
    X = pd.DataFrame({"x": np.linspace(0, 1, 80) ** 2, "group": np.arange(80) % 8})
    model = bw.LogisticRegression(smooth=True, groups="group", **settings)
    design = (
        bw.LogisticRegression(smooth=True, groups="group").fit(X, X.index % 2)._state.model.design
    )
    terms = design(X.to_numpy(float)) - design.mean
    while True:
        line, curve = rng.lognormal(np.log(0.2), 1, 2)
        group, at_mean = abs(rng.normal(0, 2.5)), rng.logistic()
        sd = np.repeat([line / X["x"].std(ddof=0), group, curve], [1, 8, terms.shape[1] - 9])
        coef = rng.normal(0, sd)
        if 0 < (y := rng.logistic(size=80) < at_mean + terms @ coef).sum() < 80:
            engine, draws = posterior(model, X, y)
            if draws["coef"].shape[1] == len(coef):  # the rows asked for no further term
                break

    def quantities(coef, curve, group):
        scores = coef @ terms.T
        return {
            "width of the curve": curve,
            "width of the groups": group,
            "a group's effect": coef[..., 1],
            "rise of the curve": scores[..., 72] - scores[..., 0],
            "bend of the curve": scores[..., 72] + scores[..., 0] - 2 * scores[..., 40],
        }

    found = draws["coef"], draws["smooth_sd"][:, 1], draws["group_sd"][:, 0]
    return engine, quantities(coef, curve, group), quantities(*found)


def link(rng, settings, chain=False):
    """A normal line under wide priors, so that ranks are uniform if the intervals are honest."""
    slope, sd, x = rng.normal(0, 2), rng.lognormal(0, 0.3), rng.normal(size=300)
    X = pd.DataFrame({"x": x, "y": slope * x + sd * rng.normal(size=len(x))})
    if chain:
        model = bw.Chain(order=["x", "y"], **settings).fit(X)
        link, points = model._state.links.linked[1], model._state.points[1]
    else:
        model = bw.Regressor(**settings).fit(X[["x"]], X["y"])
        link, points = model._state.link, model._state.points
    at = Bases(np.array([[-0.5, 0], [0.5, 0]]))
    low, high = np.array([each.mean() for each in link.each(at, points)]).T
    return (
        model.engine_,
        {"slope": slope, "mean": 0},
        {"slope": high - low, "mean": (high + low) / 2},
    )


CASES = {  # the engine that must run, and the simulation
    "naive Bayes with gaps": ("exact", discrete),
    "Gaussian naive Bayes with gaps": (
        "exact",
        partial(gaussian, covariance="diagonal", hidden=0.2),
    ),
    "LDA": ("exact", partial(gaussian, shared=True)),
    "QDA": ("exact", gaussian),
    "naive Bayes, unlabelled rows": ("gibbs", partial(discrete, n_unlabelled=20)),
    "LDA, unlabelled rows and gaps": (
        "gibbs",
        partial(gaussian, shared=True, n_unlabelled=14, hidden=0.2),
    ),
    "QDA with gaps": ("gibbs", partial(gaussian, hidden=0.3)),
    "tree with gaps": ("gibbs", trees),
    "mixture of trees with gaps": ("gibbs", partial(trees, components=2)),
    "logistic": ("laplace-mh", logistic),
    "softmax": ("laplace-mh", partial(logistic, n_classes=3)),
    "smooth and groups": ("hmc", hierarchical),
    "Regressor": ("laplace", link),
    "Chain": ("laplace", partial(link, chain=True)),
}


def simulate(case, n_simulations, thinning=4, seed=0):
    """Return the true values (simulations, quantities) and their draws (..., N_RANKED)."""
    (expected, run), rng = CASES[case], np.random.default_rng(seed)
    settings = {"inference": bw.Posterior(N_RANKED * thinning, chains=1), "random_state": rng}
    truths, samples = [], []
    for _ in range(n_simulations):
        engine, truth, draws = run(rng, settings)
        assert engine == expected
        truths.append(list(truth.values()))
        samples.append([own[::thinning] for own in draws.values()])
    return np.array(truths), np.array(samples)


def narrowed(draws, factor):
    centre = draws.mean(-1, keepdims=True)
    return centre + factor * (draws - centre)


def uniformity(truth, draws):
    """Return one p-value for all quantities: Bonferroni over tests of shape, bias and width."""
    ranks = (draws < truth[..., None]).sum(-1)
    uniform = (ranks + np.random.default_rng(0).random(ranks.shape)) / (draws.shape[-1] + 1)
    z, n = special.ndtri(uniform), len(ranks)
    squares = np.square(z).sum(0)
    pvalues = [
        stats.kstest(uniform, "uniform", axis=0).pvalue,
        2 * stats.norm.sf(np.abs(z.sum(0)) / np.sqrt(n)),
        2 * np.minimum(stats.chi2.cdf(squares, n), stats.chi2.sf(squares, n)),
    ]
    return min(1.0, np.size(pvalues) * np.min(pvalues))


def coverage(truth, draws):
    """The share of true values in the central 80% of ranks."""
    ranks = (draws < truth[..., None]).sum(-1)
    return (np.abs(ranks - N_RANKED / 2) < 0.4 * (N_RANKED + 1)).mean()
