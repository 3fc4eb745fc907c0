"""Generative and discriminative classifiers, declared as PyMC graphs."""

from importlib.metadata import version

from bothways import families, plots, testing
from bothways._checks.cells.audit import audit
from bothways._checks.copies.checking import check_copy
from bothways._comparison.ranking import compare, loo
from bothways._comparison.rubin import pool, pool_test
from bothways._data.weights import survey_weights
from bothways._estimators.chain import Chain
from bothways._estimators.density import Density
from bothways._estimators.discriminant import (
    LinearDiscriminantAnalysis,
    QuadraticDiscriminantAnalysis,
)
from bothways._estimators.generative import GenerativeClassifier
from bothways._estimators.imputer import Imputer
from bothways._estimators.joint import Joint
from bothways._estimators.logistic import LogisticRegression
from bothways._estimators.naive_bayes import (
    BernoulliNB,
    CategoricalNB,
    GaussianNB,
    MultinomialNB,
    NaiveBayes,
)
from bothways._estimators.regressor import Regressor
from bothways._estimators.trees import MixtureOfTrees
from bothways._inference.settings import NUTS, Posterior
from bothways._storage.models import load

__version__ = version("bothways")
__all__ = [
    "NUTS",
    "BernoulliNB",
    "CategoricalNB",
    "Chain",
    "Density",
    "GaussianNB",
    "GenerativeClassifier",
    "Imputer",
    "Joint",
    "LinearDiscriminantAnalysis",
    "LogisticRegression",
    "MixtureOfTrees",
    "MultinomialNB",
    "NaiveBayes",
    "Posterior",
    "QuadraticDiscriminantAnalysis",
    "Regressor",
    "audit",
    "check_copy",
    "compare",
    "families",
    "load",
    "loo",
    "plots",
    "pool",
    "pool_test",
    "survey_weights",
    "testing",
]
