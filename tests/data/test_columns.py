"""Columns as people load them: their levels, names, order and mistakes."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013
from scipy import sparse
from sklearn.base import clone

import bothways as bw
from bothways.families import Table
from tests.support import JOINTS, credit_table, mixed_table

LOGISTIC = [bw.LogisticRegression(), bw.Joint(bw.LogisticRegression())]
CATEGORICAL = [bw.CategoricalNB(), bw.GenerativeClassifier(Table())]
GUESSING = [bw.NaiveBayes(), *LOGISTIC]
NUMERIC = [
    bw.GaussianNB(),
    bw.LinearDiscriminantAnalysis(),
    bw.QuadraticDiscriminantAnalysis(),
    bw.MultinomialNB(),
]
EVERY = [bw.BernoulliNB(), *CATEGORICAL, *NUMERIC, *GUESSING]
either_frame = pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"]
)


def each(models):
    return pytest.mark.parametrize("model", models, ids=lambda m: type(m).__name__)


def counts():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    return rng.binomial(3, np.array([[0.2, 0.5, 0.6], [0.6, 0.3, 0.4]])[y]).astype(float), y


def fit_beside_numbers(model, frame, cells):
    """Fit on a column "odd" that repeats `cells`, next to a harmless one."""
    X, y = counts()
    return clone(model).fit(frame({"fine": X[:, 0], "odd": (cells * 60)[:60]}), y)


@each(CATEGORICAL)
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("code", [2, 10**7, 2**62, -3, 1.5])
def test_level_codes_are_only_names(model, container, code):
    X = container(np.c_[[0, 0, 0, 1, 1, code]])
    assert clone(model).fit(X, [0, 0, 0, 0, 1, 1]).predict_proba(X)[3, 1] == approx(7 / 17)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", "object", "category"])
def test_large_codes_stay_distinct(dtype):
    X = pd.DataFrame({"v": np.array([0, 0, 0, 1, 1, 2]) + 2**60}).astype(dtype)
    assert bw.CategoricalNB().fit(X, [0, 0, 0, 0, 1, 1]).predict_proba(X)[3, 1] == approx(7 / 17)


@pytest.mark.parametrize("dtype", ["uint64", "UInt64", "uint64[pyarrow]"])
def test_unsigned_codes_do_not_wrap(dtype):
    X = pd.DataFrame({"v": pd.array([2**63 + 1, 2**63 + 2], dtype=dtype)})
    drawn, _ = bw.CategoricalNB().fit(X, [0, 1]).sample(30, random_state=0)
    assert set(drawn["v"].tolist()) == {2**63 + 1, 2**63 + 2}


@each([*CATEGORICAL, bw.NaiveBayes()])
@either_frame
@pytest.mark.parametrize("method", ["predict_proba", "predict_log_proba"])
def test_an_unseen_level_gives_the_class_probabilities_and_one_warning(model, frame, method):
    fitted = clone(model).fit(frame({"shop": list("abca")}), [0, 0, 0, 1])
    with pytest.warns(UserWarning, match="'shop'.*'d'") as caught:
        found = getattr(fitted, method)(frame({"shop": ["d"] * 100_000}))
    assert len(caught) == 1
    assert_allclose(np.exp(found) if "log" in method else found, [[3 / 4, 1 / 4]] * 100_000)


@each([bw.NaiveBayes(), bw.Joint(bw.LogisticRegression())])
@pytest.mark.parametrize(("column", "value"), [("island", "south"), ("ringed", 2), ("ringed", "?")])
def test_an_unseen_level_is_a_gap_to_the_classifier_and_an_outlier_to_the_density(
    model, column, value
):
    X, y = mixed_table()
    fitted, odd = clone(model).fit(X, y), X[:3].assign(**{column: value})
    with pytest.warns(UserWarning, match=f"'{column}'.*{value}"):
        found = fitted.predict_proba(odd)
    assert_allclose(found, fitted.predict_proba(X[:3].assign(**{column: None})))
    assert fitted.score_samples(odd).tolist() == [-np.inf] * 3
    assert fitted.outlier_pvalue(odd).tolist() == [0] * 3


@each([bw.NaiveBayes(), bw.CategoricalNB()])
@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_another_number_in_a_zero_one_column_is_an_unseen_level(model, container):
    fitted = clone(model).fit(container([[0], [1], [1], [0]]), [0, 0, 0, 1])
    with pytest.warns(UserWarning, match="holds 0.5"):
        assert_allclose(fitted.predict_proba(container([[0.5]])), [[3 / 4, 1 / 4]])


@each([*CATEGORICAL, bw.NaiveBayes()])
@pytest.mark.parametrize(
    "declare",
    [
        lambda v: pd.DataFrame({"v": pd.Categorical(v, categories=list("cba"))}),
        lambda v: pl.DataFrame({"v": pl.Series(v, dtype=pl.Enum(list("cba")))}),
    ],
    ids=["pandas", "polars"],
)
def test_declared_levels_count_as_seen(model, declare):
    fitted = clone(model).fit(declare(list("aabb")), [0, 0, 0, 1])
    joint = np.exp(fitted.predict_joint_log_proba(declare(["c"])))
    assert_allclose(joint, [[3 / 4 * 1 / 6, 1 / 4 * 1 / 4]])


@each([*CATEGORICAL, *GUESSING])
def test_levels_are_matched_by_value_whatever_the_dtype_at_predict(model):
    X, y = mixed_table()
    X = X[["island", "ringed"]]
    fitted = clone(model).fit(X, y)
    for other in (
        X.astype({"island": pd.CategoricalDtype(["west", "unused", "east", "north"])}),
        X.astype({"island": object, "ringed": int}),
        X.astype({"ringed": "category"}),
        X.to_numpy(),
        pl.from_pandas(X),
        pl.from_pandas(X).cast({"island": pl.Categorical}),
    ):
        assert_allclose(fitted.predict_proba(other), fitted.predict_proba(X))


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, pl.DataFrame, sparse.csr_array])
def test_a_negative_count_is_refused_by_column(container):
    X, y = counts()
    fitted = bw.MultinomialNB().fit(container(X), y)
    X[40, 1] = -5
    for use in (fitted.predict, fitted.score_samples, lambda X: clone(fitted).fit(X, y)):
        with pytest.raises(ValueError, match=r"Column '?(x|column_)?1'? holds -5"):
            use(container(X))


@each(EVERY)
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_infinity_is_refused_by_column(model, container, value):
    X, y = counts()
    fitted = clone(model).fit(container(X), y)
    X[40, 1] = value
    for use in (fitted.predict, lambda X: clone(model).fit(X, y)):
        with pytest.raises(ValueError, match=r"Column '?(x|column_)?1'? holds -?inf"):
            use(container(X))


@each([bw.BernoulliNB(), bw.MultinomialNB(), bw.LogisticRegression()])
def test_infinity_in_a_sparse_matrix_is_refused_by_column(model):
    X, y = counts()
    X[40, 1] = np.inf
    with pytest.raises(ValueError, match="'x1' holds inf"):
        clone(model).fit(sparse.csr_array(X), y)


@either_frame
def test_three_levels_are_too_many_for_bernoulli(frame):
    with pytest.raises(ValueError, match=r"'odd'.*3 levels"):
        fit_beside_numbers(bw.BernoulliNB(), frame, ["yes", "no", "maybe"])


@either_frame
def test_without_a_threshold_bernoulli_takes_only_zero_and_one(frame):
    with pytest.raises(ValueError, match=r"'fine'.*0 and 1"):
        fit_beside_numbers(bw.BernoulliNB(binarize=None), frame, [0, 1])


@either_frame
@pytest.mark.parametrize("cells", [[1, 2], [-1, 0], [0.5, 0.7]])
def test_a_threshold_that_flattens_a_column_warns(frame, cells):
    with pytest.warns(UserWarning, match="'odd'.*binarize"):
        fit_beside_numbers(bw.BernoulliNB(), frame, cells)


@each(NUMERIC)
@either_frame
def test_text_is_refused_where_numbers_are_needed(model, frame):
    with pytest.raises(ValueError, match=r"'odd'.*'blue'"):
        fit_beside_numbers(model, frame, ["red", "blue"])


@each([*NUMERIC, *GUESSING])
@either_frame
def test_text_at_predict_is_refused_in_a_column_of_numbers(model, frame):
    fitted = fit_beside_numbers(model, frame, [1.0, 2.5, 4.0])
    with pytest.raises(ValueError, match=r"'odd'.*'\?'"):
        fitted.predict(frame({"fine": [1.0], "odd": ["?"]}))


@each([*GUESSING, bw.GaussianNB()])
@either_frame
@pytest.mark.parametrize(
    ("cells", "offending"),
    [
        (["3,5", "4,1", "2,75"], "3,5"),
        (["1 200", "950", "800"], "1 200"),
        (["1\u00a0200", "950", "800"], "200"),
        (["1,200.50", "950.25", "800.00"], "1,200.50"),
        (["4.2", "?", "3.7", "5.0"], r"\?"),
        (["4.2", "?"], r"\?"),
        (["4.2", "3.7", "unknown"], "unknown"),
        (["12", "7", "n/a"], "n/a"),
        (["12%", "7%", "30%"], "12%"),
        (["$4.20", "$3.70", "$5"], r"\$5"),
        (["4.2", "3.7", "5.0"], "4.2"),
        (["39.2 mm", "37.8 mm", "40 mm"], "37.8 mm"),
        (["21.5°C", "19.0°C", "?"], "19.0°C"),
        ([f"{mass}g" for mass in range(100, 130)], "100g"),
    ],
    ids=str,
)
def test_numbers_read_as_text_are_refused_with_the_way_out(model, frame, cells, offending):
    with pytest.raises(ValueError, match=f"'odd'.*{offending}.*to_numeric"):
        fit_beside_numbers(model, frame, cells)


@each(GUESSING)
def test_numbers_beside_a_placeholder_in_one_column_are_refused(model):
    with pytest.raises(ValueError, match=r"'odd'.*\?"):
        fit_beside_numbers(model, pd.DataFrame, [4.2, "?", 3.7])


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_the_way_out_of_numbers_read_as_text_works(read):
    text, y = "dose,site\n4.2,a\n?,b\n3.7,a\n5.5,b\n6.1,a\n", [0, 0, 0, 1, 1]
    with pytest.raises(ValueError, match="'dose'"):
        bw.NaiveBayes().fit(read(io.StringIO(text)), y)
    X = read(io.StringIO(text), **{"na_values" if read is pd.read_csv else "null_values": "?"})
    assert_allclose(bw.NaiveBayes().fit(X, y).params_["mean"], [[3.95], [5.8]], rtol=1e-4)


@pytest.mark.parametrize(
    "cells",
    [
        ["0-2", "3-5", "6-8"],
        ["1", "2", "3+"],
        ["1st", "2nd", "3rd"],
        ["y", "n", "?"],
        ["12 months", "36 months", "60 months"],
        ["0-2 km", "3-5 km", "6-8 km"],
    ],
)
def test_levels_that_merely_hold_digits_are_levels(cells):
    fitted = fit_beside_numbers(bw.NaiveBayes(), pd.DataFrame, cells)
    assert fitted.prob({"odd": cells[0]}) == approx(1 / 3)


@each([bw.BernoulliNB(), *CATEGORICAL, *GUESSING])
@either_frame
@pytest.mark.parametrize("twin", ["yes ", "YES", " Yes", "Yes.", "Ｙｅｓ"])
def test_levels_that_are_spelt_alike_warn_once(model, frame, twin):
    with pytest.warns(UserWarning, match=f"'odd'(?=.*'Yes')(?=.*'{twin}')") as caught:
        fit_beside_numbers(model, frame, ["Yes", twin, twin])
    assert len(caught) == 1


@each(GUESSING)
@pytest.mark.parametrize("twin", ["Zoë ", "zoë", "Zoe\u0308"])
def test_labels_that_are_spelt_alike_warn_once(model, twin):
    y = pd.Series(["Zoë", twin, "Ann"] * 2, name="author")
    with pytest.warns(UserWarning, match="'author'.*differ only") as caught:
        fitted = clone(model).fit(np.arange(6.0)[:, None], y)
    assert (len(caught), len(fitted.classes_)) == (1, 3)


@each(GUESSING)
@either_frame
@pytest.mark.parametrize(
    "cells",
    [
        [f"id-{i:x}" for i in range(60)],
        [f"a note on case {i}" for i in range(58)],
        [None, *(f"id-{i:x}" for i in range(59))],
    ],
    ids=["identifier", "free text", "with a gap"],
)
def test_identifiers_are_refused(model, frame, cells):
    with pytest.raises(ValueError, match=r"'odd'.*identifier"):
        fit_beside_numbers(model, frame, cells)


def test_free_text_is_refused_where_many_rows_leave_it_empty():
    notes = pd.DataFrame({"note": [f"a note on case {i}" if i % 2 else None for i in range(400)]})
    with pytest.raises(ValueError, match=r"'note'.*free text"):
        bw.NaiveBayes().fit(notes, np.arange(400) // 200)


@pytest.mark.parametrize(("n_rows", "dtype"), [(48, str), (60, "category")])
def test_distinct_values_pass_in_a_short_table_or_when_declared(n_rows, dtype):
    X = pd.DataFrame({"v": [f"id-{i}" for i in range(n_rows)]}, dtype=dtype)
    assert bw.NaiveBayes().fit(X, np.arange(n_rows) % 2).prob({"v": "id-0"}) == approx(1 / n_rows)


@each([bw.BernoulliNB(), bw.CategoricalNB(), bw.GaussianNB(), *GUESSING])
@either_frame
@pytest.mark.parametrize(
    "cells",
    [
        [[1, 2], [3]],
        [{"a": 1}, {"a": 2}],
        [b"a", b"b"],
    ],
    ids=["lists", "dicts", "bytes"],
)
def test_cells_that_are_neither_numbers_nor_text_are_refused(model, frame, cells):
    with pytest.raises(ValueError, match="'odd'"):
        fit_beside_numbers(model, frame, cells)


@each(GUESSING)
@pytest.mark.parametrize("style", ["{:02}/01/2020", "{:02}/01/2020 10:30:00"])
def test_dates_in_ambiguous_text_are_refused(model, style):
    with pytest.raises(ValueError, match="'odd'"):
        fit_beside_numbers(model, pd.DataFrame, [style.format(day) for day in range(1, 21)])


@each(EVERY)
def test_duplicate_column_names_are_refused(model):
    X, y = counts()
    twice = pd.DataFrame(X, columns=["a", "b", "a"])
    fitted = clone(model).fit(twice.iloc[:, :2], y)
    for use in (fitted.predict, lambda X: clone(model).fit(X, y)):
        with pytest.raises(ValueError, match=r"duplicate.*'a'"):
            use(twice)


@each(EVERY)
@pytest.mark.parametrize(
    "names", [["a", "b", "c"], [0, 1, 2], [2, 0, 1], ["a/b", 1, ("c", 2)]], ids=str
)
def test_columns_are_aligned_by_name(model, names):
    X, y = counts()
    expected = clone(model).fit(X, y).predict_proba(X)
    X = pd.DataFrame(X, columns=names)
    fitted = clone(model).fit(X, y)
    assert_allclose(fitted.predict_proba(X.iloc[:, [1, 2, 0]]), expected)
    assert_allclose(fitted.predict_proba(X.assign(extra="text").iloc[:, ::-1]), expected)
    with pytest.raises(ValueError, match=f"column {names[1]!r}"):
        fitted.predict(X.iloc[:, [0, 2]])


@each(GUESSING)
@pytest.mark.parametrize("train", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("query", [pd.DataFrame, pl.from_pandas])
def test_names_align_across_libraries(model, train, query):
    X, y = mixed_table()
    found = clone(model).fit(train(X), y).predict_proba(query(X.iloc[:, ::-1]))
    assert_allclose(found, clone(model).fit(X, y).predict_proba(X))


@each(EVERY)
def test_an_array_of_another_width_is_refused(model):
    X, y = counts()
    with pytest.raises(ValueError, match=r"2 features.*3 features"):
        clone(model).fit(X, y).predict(X[:, :2])


def test_weights_count_as_rows_in_telling_levels_from_identifiers():
    X, y = pd.DataFrame({"town": [f"town {i}" for i in range(60)]}), np.arange(60) % 2
    weighted = bw.NaiveBayes().fit(X, y, sample_weight=np.full(60, 3))
    repeated = bw.NaiveBayes().fit(pd.concat([X] * 3), np.tile(y, 3))
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))


def test_an_unused_first_category_cannot_be_the_reference():
    X, y = mixed_table()
    island = pd.Categorical(X["island"], ["atoll", "east", "north", "west"])
    with pytest.raises(ValueError, match=r"'island'.*no row has 'atoll'"):
        bw.LogisticRegression(0).fit(X.assign(island=island), y)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_a_constant_column_changes_p_of_x_by_the_jacobian_alone(unit):
    X, y = counts()
    X, query = np.column_stack([X, np.full(60, 2.5)]), np.array([[1, 1, 2, 2.5], [1, 1, 2, 2.5001]])
    units = np.array([1, 1, 1, unit])
    plain = bw.GaussianNB().fit(X, y).score_samples(query)
    rescaled = bw.GaussianNB().fit(X * units, y).score_samples(query * units)
    assert_allclose(rescaled + np.log(unit), plain, rtol=1e-6)


@each([bw.BernoulliNB(), bw.MultinomialNB(), bw.LogisticRegression(), bw.GaussianNB()])
def test_a_model_of_dense_rows_reads_sparse_ones(model):
    X, y = counts()
    model = clone(model).fit(X, y)
    assert_allclose(model.predict_proba(sparse.csr_array(X)), model.predict_proba(X))


def test_a_model_of_sparse_rows_imputes_dense_ones():
    X, y = counts()
    X, query = np.sign(X), np.array([[np.nan, 1, 0], [1, np.nan, np.nan]])
    imputed = bw.BernoulliNB().fit(sparse.csr_array(X), y).impute(query)
    assert imputed.tolist() == bw.BernoulliNB().fit(X, y).impute(query).tolist()


def test_a_series_as_class_prior_is_read_by_label():
    X, y = mixed_table()
    model = bw.NaiveBayes(class_prior=pd.Series({"tern": 0.5, "auk": 0.3, "gull": 0.2})).fit(X, y)
    assert_allclose(np.exp(model.class_log_prior_), [0.3, 0.2, 0.5])


@pytest.mark.parametrize(
    "ids",
    [
        lambda n: 100_000 + np.arange(n),
        lambda n: 10.0 * np.random.default_rng(0).permutation(2 * n)[:n],
    ],
)
@each([*JOINTS, bw.Density()])
def test_an_identifier_is_warned_of(model, ids):
    X, y = credit_table(300)
    with pytest.warns(UserWarning, match="'order_id' looks like an identifier"):
        clone(model).fit(X.assign(order_id=ids(300)), y)


@each([bw.MixtureOfTrees(1), bw.NaiveBayes(), bw.LogisticRegression()])
def test_a_number_as_the_target_is_warned_of(model):
    X = credit_table(120)[0]
    with pytest.warns(UserWarning, match="'income' holds .* Regressor"):
        clone(model).fit(X[["job"]], X["income"])
    clone(model).fit(X[["job"]], np.arange(120) % 30)  # codes of classes
