"""A family of your own: Student t columns against Gaussian ones, on data with outliers.

The data are simulated: normal columns, in which one cell in twenty is a gross error.
"""

import numpy as np
import pymc as pm
from sklearn.metrics import log_loss

import bothways as bw


class StudentT(bw.families.Family):
    def prior(self, columns):
        return {
            "mu": pm.Normal("mu", columns.mean, 3 * columns.sd, dims=columns.dims),
            "sigma": pm.LogNormal("sigma", np.log(columns.sd), 1, dims=columns.dims),
        }

    def likelihood(self, params, y):
        return pm.StudentT.dist(nu=4, mu=params["mu"][y], sigma=params["sigma"][y])


def simulate(n_rows, rng):
    y = rng.integers(2, size=n_rows)
    X = rng.normal(1.5 * y[:, None], 1, (n_rows, 4))
    return np.where(rng.random(X.shape) < 0.05, rng.normal(0, 25, X.shape), X), y


rng = np.random.default_rng(0)
(X, y), (X_test, y_test) = simulate(300, rng), simulate(5000, rng)
models = {"Gaussian": bw.GaussianNB(), "Student t": bw.GenerativeClassifier(StudentT())}
for name, model in models.items():
    accuracy = model.fit(X, y).score(X_test, y_test)
    loss = log_loss(y_test, model.predict_proba(X_test))
    print(f"{name:<10} accuracy {accuracy:.3f}  log loss {loss:.3f}  ({model.engine_})")
