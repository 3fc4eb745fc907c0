"""Stored models come back whole, and a bad file or a failed write loses nothing."""

import h5netcdf
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeClassifier

import bothways as bw
from bothways import _storage
from tests.released import CASES, COUNTS, CUSTOM, NUMBERS, STORED, X, y
from tests.support import mixed_table

FORMAT_1 = STORED / "format_1"
QUICK = [name for name in CASES if "nuts" not in name]


@pytest.fixture
def path(tmp_path):
    bw.NaiveBayes().fit(X, y).save(path := tmp_path / "model.nc")
    return path


def assert_identical(first, second):
    assert type(first) is type(second)
    if isinstance(first, pd.DataFrame | pd.Series | pl.DataFrame | pl.Series):
        assert first.equals(second)
    else:
        assert first.dtype == second.dtype
        assert (first != second).sum() == 0


@pytest.mark.parametrize("case", QUICK)
def test_a_loaded_model_predicts_and_samples_identically(case, path):
    model, table = CASES[case].fit(), CASES[case].X
    model.save(path)
    loaded = bw.load(path, custom=CUSTOM)

    assert (type(loaded), loaded.engine_) == (type(model), model.engine_)
    assert loaded.get_params().keys() == model.get_params().keys()
    assert loaded.params_.identical(model.params_)
    assert_identical(loaded.predict(table), model.predict(table))
    assert_identical(loaded.predict_proba(table), model.predict_proba(table))
    if hasattr(model, "sample"):
        for pair in zip(*(m.sample(5, random_state=1) for m in (loaded, model)), strict=True):
            assert_identical(*pair)
    if model.engine_ in ("exact", "gibbs", "laplace-mh"):
        assert loaded.to_arviz().identical(model.to_arviz())


def test_a_loaded_model_goes_on_with_partial_fit(path):
    more, labels = mixed_table(30, seed=1)
    more.loc[0, "island"] = "south"
    pooled = bw.NaiveBayes().fit(pd.concat([X, more]), pd.concat([y, labels]))
    assert_allclose(
        bw.load(path).partial_fit(more, labels).predict_proba(X), pooled.predict_proba(X)
    )


def test_the_file_is_netcdf_with_a_version(path):
    with xr.open_dataset(path, engine="h5netcdf") as stored:
        assert stored.attrs["bothways_format"] == 1


@pytest.mark.parametrize(("case", "name"), [("family", "StudentT"), ("function", "student_prior")])
def test_the_users_own_code_must_be_passed(case, name):
    with pytest.raises(ValueError, match=rf"{case}\.nc.*custom=\[{name}\]"):
        bw.load(FORMAT_1 / f"{case}.nc")


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (bw.Joint(DecisionTreeClassifier()), "Joint.conditional.*DecisionTreeClassifier"),
        (bw.LogisticRegression(coef_prior=lambda n, dims: pm.Normal(n, dims=dims)), "coef_prior"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(model, name, path):
    before = path.read_bytes()
    with pytest.raises(TypeError, match=name):
        model.fit(NUMBERS, y).save(path)
    assert path.read_bytes() == before


def test_an_unfitted_model_is_refused(path):
    with pytest.raises(NotFittedError):
        bw.NaiveBayes().save(path)


def test_an_interrupted_write_leaves_the_old_file(path, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(h5netcdf.File, "create_variable", interrupt)
    with pytest.raises(KeyboardInterrupt):
        bw.GaussianNB().fit(NUMBERS, y).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("keep", [0, 0.3, 0.99])
def test_a_truncated_file_is_named(keep, path):
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"model\.nc.* is damaged"):
        bw.load(path)


def test_a_changed_number_is_noticed(path):
    bw.MultinomialNB().fit(COUNTS, y).save(path)
    with h5netcdf.File(path, "r+") as file:
        file["array_0"][0] += 1
    with pytest.raises(ValueError, match=r"model\.nc.*checksum"):
        bw.load(path)


def test_a_foreign_file_is_named(path):
    xr.Dataset({"depth": ("x", [1.0])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match=r"model\.nc.*not a stored bothways model"):
        bw.load(path)


def test_a_newer_file_is_named(path):
    with h5netcdf.File(path, "r+") as file:
        file.attrs["bothways_format"] = 2
    with pytest.raises(ValueError, match=r"model\.nc.*version 2.*newer"):
        bw.load(path)


@pytest.mark.parametrize("kind", ["object", "custom_object", "distribution", "custom"])
def test_a_file_cannot_name_anything_but_known_classes(kind, path, monkeypatch):
    description = {kind: ["Path", {"fields": {}}] if "object" in kind else "sample"}
    with monkeypatch.context() as patch:
        patch.setattr(_storage.Encoder, "encode", lambda *_: description)
        bw.NaiveBayes().fit(X, y).save(path)
    with pytest.raises(ValueError, match=r"model\.nc.*(not valid|needs your own)"):
        bw.load(path)
