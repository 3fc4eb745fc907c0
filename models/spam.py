"""Twelve emails, small enough to check by hand: one question put to five models.

The data are made up, and written out below.
"""

import numpy as np
import pandas as pd

import bothways as bw
from bothways.families import Table

X = pd.DataFrame(
    {
        "gratis": [1, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0, 1],  # contains the word "gratis"
        "link": [1, 1, 0, 1, 1, 1, 0, 1, 0, 0, 0, 1],  # has a link
    }
)
y = pd.Series([1] * 6 + [0] * 6, name="spam")
email = {"gratis": 1, "link": 1}

naive = bw.BernoulliNB(alpha=0).fit(X, y)
print("Naive Bayes at maximum likelihood: P(column = 1 | class)")
print(naive.params_["probability"].to_pandas().round(3), end="\n\n")
print(f"P(email, spam)     = {naive.prob(email | {'spam': 1}):.4f}")
print(f"P(email, not spam) = {naive.prob(email | {'spam': 0}):.4f}")
print(f"P(email)           = {naive.prob(email):.4f}", end="\n\n")

models = {
    "naive Bayes, maximum likelihood": naive,
    "naive Bayes, Laplace smoothing": bw.BernoulliNB(),
    "naive Bayes, posterior": bw.BernoulliNB(inference="posterior", random_state=0),
    "logistic regression": bw.LogisticRegression(),
    "the full table": bw.GenerativeClassifier(Table(alpha=0)),
}
new = pd.DataFrame([email])
print("P(spam | email)")
for name, model in models.items():
    print(f"  {name:<32} {model.fit(X, y).predict_proba(new)[0, 1]:.4f}")

lower, upper = models["naive Bayes, posterior"].predict_interval(new).values[0, 1]
print(f"\nTwelve emails leave it between {lower:.2f} and {upper:.2f} (95% interval).")
smoothed = models["naive Bayes, Laplace smoothing"]
print(f"With the link unknown: P(spam | gratis) = {smoothed.prob({'spam': 1}, {'gratis': 1}):.4f}")

odds_ratios = np.exp(naive.to_logistic().coef_[0])
print(f"\nNaive Bayes is a logistic regression, with odds ratios {odds_ratios.round(3)}.")
