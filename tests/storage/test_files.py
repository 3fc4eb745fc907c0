"""Stored models come back whole, and a bad file or a failed write loses nothing."""

import datetime
import os
import stat
import subprocess
import sys

import h5netcdf
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import sklearn
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeClassifier

import bothways as bw
from bothways._storage import file, values
from tests.released import CASES, COUNTS, CUSTOM, NUMBERS, STORED, X, y
from tests.support import credit_table, hide, mixed_table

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
@pytest.mark.filterwarnings("ignore:The posterior sample is unreliable")  # of the short chains
def test_a_loaded_model_predicts_and_samples_identically(case, path):
    model, table = CASES[case].fit(), CASES[case].X
    model.save(path)
    loaded = bw.load(path, custom=CUSTOM)

    assert (type(loaded), loaded.engine_) == (type(model), model.engine_)
    assert loaded.get_params().keys() == model.get_params().keys()
    assert loaded.params_.identical(model.params_)
    if isinstance(model, bw.Regressor):
        assert_identical(loaded.predict(table), model.predict(table))
        assert_identical(*(m.sample(table, random_state=1) for m in (loaded, model)))
        return
    if isinstance(model, bw.Density | bw.Chain):
        assert_identical(loaded.score_samples(table), model.score_samples(table))
        assert_identical(*(m.sample(5, random_state=1) for m in (loaded, model)))
        return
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
        assert stored.attrs["bothways_format"] == 3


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
        file.attrs["bothways_format"] = 4
    with pytest.raises(ValueError, match=r"model\.nc.*version 4.*newer"):
        bw.load(path)


@pytest.mark.parametrize("kind", ["object", "custom_object", "distribution", "custom"])
def test_a_file_cannot_name_anything_but_known_classes(kind, path, monkeypatch):
    description = {kind: ["Path", {"fields": {}}] if "object" in kind else "sample"}
    with monkeypatch.context() as patch:
        patch.setattr(values.Encoder, "encode", lambda *_: description)
        bw.NaiveBayes().fit(X, y).save(path)
    with pytest.raises(ValueError, match=r"model\.nc.*(not valid|needs your own)"):
        bw.load(path)


def test_every_flipped_byte_is_refused(path):
    content = path.read_bytes()
    heap = content.index(b"GCOL") + 24  # HDF5 never returns from damage here
    for position in [heap, *range(0, len(content), 37), *range(len(content) - 50, len(content))]:
        flipped = bytearray(content)
        flipped[position] ^= 0xFF
        path.write_bytes(flipped)
        with pytest.raises(ValueError, match=r"model\.nc.* is damaged"):
            bw.load(path)


def test_damage_to_the_heap_of_format_1_does_not_hang(path):
    content = bytearray((FORMAT_1 / "mixed.nc").read_bytes())
    content[content.index(b"GCOL") + 24] ^= 0xFF
    path.write_bytes(content)
    assert bw.load(path).engine_ == "closed-form"


def test_a_full_disk_is_an_os_error_and_the_program_goes_on(path):
    script = f"""
import resource, bothways as bw
model = bw.load({str(path)!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
try:
    model.save({str(path)!r})
except OSError:
    print("refused")
"""
    before = path.read_bytes()
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "refused\n")
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_the_new_file_is_never_more_open_than_the_old(mode, path, monkeypatch):
    seen = []
    monkeypatch.setattr(file.os, "fsync", lambda handle: seen.append(os.fstat(handle).st_mode))
    path.chmod(mode)
    bw.load(path).save(path)
    assert stat.S_IMODE(seen[0]) & ~mode == 0
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_read_only_file_is_kept(path):
    before = path.read_bytes()
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"model\.nc"):
        bw.GaussianNB().fit(NUMBERS, y).save(path)
    assert path.read_bytes() == before


def test_the_home_folder_is_expanded(path, monkeypatch):
    monkeypatch.setenv("HOME", str(path.parent))
    bw.load("~/model.nc").save("~/copy.nc")
    assert bw.load(path.with_name("copy.nc")).engine_ == "closed-form"


@pytest.mark.parametrize(
    "names",
    [
        [np.nan, 1.5],
        [("a", np.nan), ("a", 2.0)],
        pd.to_datetime(["2020-01-01", None]),
        pd.date_range("2020-03-28", periods=2, tz="Europe/Paris"),
        pd.period_range("2020-01", periods=2, freq="M"),
        pd.interval_range(0, 2),
        pd.to_timedelta([1, 2], unit="h"),
        [datetime.date(2020, 1, 1), b"raw"],
    ],
    ids=lambda names: type(names[0]).__name__,
)
def test_column_names_of_any_type_round_trip(names, path):
    table = NUMBERS.set_axis(pd.Index(names), axis=1)
    model = bw.GaussianNB().fit(table, y)
    model.save(path)
    assert_array_equal(bw.load(path).predict_proba(table.iloc[:, ::-1]), model.predict_proba(table))
    assert_array_equal(bw.load(path).impute(table), table)


def test_scikit_learns_requests_and_output_round_trip(path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = bw.LinearDiscriminantAnalysis().set_fit_request(sample_weight="frequency")
    model.set_output(transform="pandas").fit(NUMBERS, y).save(path)
    loaded = bw.load(path)
    assert loaded.get_metadata_routing().fit.requests == {"sample_weight": "frequency"}
    assert loaded.transform(NUMBERS).equals(model.transform(NUMBERS))


def test_an_argument_that_a_file_lacks_takes_its_default(path):
    model = bw.LinearDiscriminantAnalysis().fit(NUMBERS, y)
    del model.n_components
    model.save(path)
    assert bw.load(path).n_components is None


def test_a_setting_that_changed_after_the_fit_still_asks_for_a_fresh_graph(tmp_path):
    flags = np.random.default_rng(0).integers(2, size=(len(y), 3))
    model = bw.BernoulliNB().fit(flags, y).set_params(alpha=5)
    model.save(tmp_path / "model.nc")
    for each in bw.load(tmp_path / "model.nc"), model.with_class_prior([0.2, 0.3, 0.5]):
        prior = each.build_model(flags, y)["probability"].owner.inputs[2].eval()
        assert_allclose(prior, 6)


def test_a_large_mixture_takes_under_half_the_bytes_of_its_numbers_and_loses_nothing(tmp_path):
    rows = hide(
        pd.concat([credit_table(800, k)[0].add_suffix(str(k)) for k in range(4)], axis=1), 0.02
    )
    (model := bw.Density(bw.families.Mixture(bw.families.Tree(), 24)).fit(rows)).save(
        tmp_path / "model.nc"
    )
    assert (tmp_path / "model.nc").stat().st_size < model.params_["table_probability"].nbytes
    assert_array_equal(
        bw.load(tmp_path / "model.nc").score_samples(rows), model.score_samples(rows)
    )
