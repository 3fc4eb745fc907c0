"""A fit, a copy and a save change nothing but what they are asked to."""

import os
import struct
import subprocess
import sys

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import bothways as bw
from bothways._util import messages
from tests.support import hide, mixed_table

ACCESS_LIST = "system.posix_acl_access"


def test_a_slow_fit_needs_no_stderr(monkeypatch):
    monkeypatch.setattr(messages, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", None)
    assert bw.MixtureOfTrees(2).fit(*mixed_table()).engine_ == "em"


def test_slow_work_shows_a_bar_in_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(messages, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert list(messages.progress(range(5), "Counting", 5)) == [0, 1, 2, 3, 4]
    assert "Counting" in capsys.readouterr().err


def test_a_quick_fit_leaves_no_thread_and_no_start_method():
    script = """
import multiprocessing, threading, bothways as bw
bw.LogisticRegression().fit([[0], [1], [2], [3]], [0, 1, 0, 1])
multiprocessing.set_start_method("spawn")
print(threading.active_count())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"


def test_copies_have_settings_of_their_own():
    X, y = mixed_table()
    numbers = X[["length", "mass"]]
    model = bw.LinearDiscriminantAnalysis().set_output(transform="default").fit(numbers, y)
    for twin in model.with_class_prior([0.2, 0.3, 0.5]), model.merge(model):
        assert isinstance(twin.set_output(transform="pandas").transform(numbers), pd.DataFrame)
        assert not isinstance(model.transform(numbers), pd.DataFrame)
    joint = bw.Joint(bw.LogisticRegression(), random_state=0).fit(X, y)
    joint.with_marginal(hide(X, 0.1)).set_params(conditional__alpha=9)
    assert joint.conditional.alpha == "auto"


@pytest.mark.parametrize(
    "columns",
    [pd.Index(["length"]), {"length"}, range(1), pd.Series(["length"])],
    ids=type,
)
def test_any_collection_of_columns_is_saved(columns, tmp_path):
    X, y = mixed_table()
    model = bw.LogisticRegression(smooth=columns).fit(X, y)
    model.save(tmp_path / "model.nc")
    loaded = bw.load(tmp_path / "model.nc")
    assert loaded.smooth == list(columns)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.fixture
def saved(tmp_path):
    (model := bw.NaiveBayes().fit(*mixed_table())).save(path := tmp_path / "model.nc")
    return model, path


def as_another_users(path):
    try:
        os.chown(path, 4321, 4321)
    except (AttributeError, OSError):
        pytest.skip("only root can give a file away")


def test_saving_keeps_the_owner_and_the_group(saved):
    model, path = saved
    as_another_users(path)
    model.save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (4321, 4321)


def test_a_save_that_would_change_the_owner_is_refused(saved, monkeypatch):
    def refuse(*_):
        raise PermissionError

    (model, path), before = saved, saved[1].stat().st_ino
    as_another_users(path)
    monkeypatch.setattr(os, "chown", refuse)
    with pytest.raises(PermissionError, match="owner, group or access list"):
        model.save(path)
    assert [p.stat().st_ino for p in path.parent.iterdir()] == [before]


@pytest.mark.parametrize("holder", ["file", "folder"])
def test_saving_keeps_the_access_list_and_inherits_none(saved, holder):
    model, path = saved
    entries = (1, 6, -1), (2, 6, 4321), (4, 0, -1), (16, 6, -1), (32, 0, -1)
    listing = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    where = (path, ACCESS_LIST) if holder == "file" else (path.parent, "system.posix_acl_default")
    try:
        os.setxattr(*where, listing)
    except (AttributeError, OSError):
        pytest.skip("this disk has no access lists")
    model.save(path)
    found = [os.getxattr(path, name) for name in os.listxattr(path) if name == ACCESS_LIST]
    assert found == [listing] * (holder == "file")
