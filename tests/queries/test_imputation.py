"""The best guess at each gap."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import bothways as bw
from bothways.families import Table
from tests.support import JOINTS, credit_table, each, mixed_table

X, y = mixed_table()
ALTERNATING = np.arange(400) % 2


def test_imputed_levels_are_the_most_probable_together():
    places = [("FR", "Lyon")] * 3 + [("FR", "Nice")] * 3 + [("IT", "Pisa")] * 4
    table = pd.DataFrame(places * 2, columns=["country", "city"])
    model = bw.GenerativeClassifier(Table(0)).fit(table, [0] * 10 + [1] * 10)
    assert model.impute(table[:1].where(table[:1] == "")).iloc[0].tolist() == ["IT", "Pisa"]
    tree = bw.MixtureOfTrees().fit(pd.concat([table] * 5), ALTERNATING[:100])
    assert tuple(tree.impute(table[:1].where(table[:1] == "")).iloc[0]) in places


@each(JOINTS)
def test_impute_takes_what_predict_takes(model):
    fitted, rows = clone(model).fit(X, y), X[:3].assign(id=[7, 8, 9], mass=np.nan)
    assert fitted.impute(rows)["id"].tolist() == [7, 8, 9]
    with pytest.warns(UserWarning, match="'moon'") as caught:
        filled = fitted.impute(rows.assign(island="moon"))
    assert (len(caught), set(filled["island"])) == (1, {"moon"})
    assert_allclose(filled["mass"], fitted.impute(rows.assign(island=None))["mass"])


def test_medians_and_draws_are_values_that_a_column_holds():
    X = credit_table(3000)[0].convert_dtypes()
    gappy, model = (
        X[:300].assign(income=X["income"][:300].mask(X.index[:300] > 0)),
        bw.Density(random_state=0).fit(X),
    )
    median, drawn, mean = (model.impute(gappy, strategy=s) for s in ("median", "draw", "mean"))
    assert median.dtypes.equals(X.dtypes)
    assert drawn.dtypes.equals(X.dtypes)
    below = [
        model.prob({"income": slice(None, row.pop("income"))}, row)
        for row in median[1:40].to_dict("records")
    ]
    assert_allclose(below, 0.5, atol=0.1)
    assert (
        median["income"].mean()
        < mean["income"].mean()
        == pytest.approx(drawn["income"].mean(), rel=0.08)
    )
    with pytest.raises(ValueError, match="strategy must be one of 'mean', 'median', 'draw'"):
        model.impute(gappy, strategy="mode")
