"""Generative and discriminative classifiers, declared as PyMC graphs."""

from importlib.metadata import version

from bothways import families, plots, testing
from bothways._comparison import compare, loo
from bothways._generative.discriminant import (
    LinearDiscriminantAnalysis,
    QuadraticDiscriminantAnalysis,
)
from bothways._generative.estimator import GenerativeClassifier
from bothways._generative.naive_bayes import (
    BernoulliNB,
    CategoricalNB,
    GaussianNB,
    MultinomialNB,
    NaiveBayes,
)
from bothways._inference.settings import NUTS, Posterior
from bothways._joint.estimator import Joint
from bothways._logistic.estimator import LogisticRegression
from bothways._storage import load

__version__ = version("bothways")
__all__ = [
    "NUTS",
    "BernoulliNB",
    "CategoricalNB",
    "GaussianNB",
    "GenerativeClassifier",
    "Joint",
    "LinearDiscriminantAnalysis",
    "LogisticRegression",
    "MultinomialNB",
    "NaiveBayes",
    "Posterior",
    "QuadraticDiscriminantAnalysis",
    "compare",
    "families",
    "load",
    "loo",
    "plots",
    "testing",
]
