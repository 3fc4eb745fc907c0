"""What the package relies on that its libraries do not promise."""

from importlib.metadata import distributions

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import sklearn
from arviz_stats.base import array_stats
from packaging.version import Version
from sklearn.utils import _safe_indexing

import bothways as bw


def test_no_pre_release_is_installed():
    assert [
        f"{d.name} {d.version}" for d in distributions() if Version(d.version).is_prerelease
    ] == []


def test_psislw_negates_its_argument():
    values = np.random.default_rng(0).normal(size=500)
    assert array_stats.psislw(values)[0].argmax() == values.argmin()


def test_safe_indexing_goes_by_position():
    frame = pd.DataFrame({"a": [5, 6, 7]}, index=[2, 0, 1])
    for table in frame, frame["a"], pl.from_pandas(frame), frame.to_numpy(), [5, 6, 7]:
        assert np.ravel(_safe_indexing(table, np.array([2, 0]))).tolist() == [7, 5]


def test_requests_are_kept_in_one_attribute():
    with sklearn.config_context(enable_metadata_routing=True):
        model = bw.NaiveBayes().set_fit_request(sample_weight="w")
    assert vars(model)["_metadata_request"].fit.requests == {"sample_weight": "w"}


def test_dasks_meta_is_an_empty_frame_of_the_same_columns():
    frame = pd.DataFrame({"a": [1.5], "b": [2]})
    pd.testing.assert_frame_equal(dd.from_pandas(frame)._meta, frame[:0], check_index_type=False)
