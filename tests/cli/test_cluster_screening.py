"""`fit --scheduler` excludes the identifiers that a local fit does."""

from pathlib import Path

import numpy as np
import pandas as pd

import hedgerow
from tests.dask.conftest import cluster  # noqa: F401
from tests.listings import make_listings


def test_only_a_column_that_is_distinct_across_files_is_excluded(run, cluster, monkeypatch):  # noqa: F811
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"sale_id": np.arange(3000), "store_id": np.arange(3000) % 1000, "x": rng.normal(size=3000)})
    frame["y"] = rng.random(3000) < 0.4
    frame["refund"] = frame["y"] * rng.random(3000)
    Path("months").mkdir()
    for month in range(3):
        shuffled_rows = frame[1000 * month : 1000 * (month + 1)].sample(frac=1, random_state=month)
        shuffled_rows.to_csv(f"months/{month}.csv", index=False)
    monkeypatch.setattr("hedgerow._cli.cluster_screening._MAX_SAMPLE_ROWS", 100)
    options = "--target y --model forest --set n_estimators=2 --output model"
    exit_code, stdout, stderr = run(f"fit months {options} --scheduler", cluster.scheduler_address)
    assert exit_code == 0, stderr
    assert "Excluded column 'sale_id'" in stdout
    assert "Column 'refund'" in stderr
    assert list(hedgerow.load("model").feature_names_in_) == ["store_id", "x", "refund"]


def test_linear_model_derives_calendar_and_text_features(run, cluster):  # noqa: F811
    X, y = make_listings()
    Path("listings").mkdir()
    for index in range(2):
        X.assign(y=y)[200 * index : 200 * (index + 1)].to_csv(f"listings/{index}.csv", index=False)
    command = "fit listings --target y --model linear --output model --scheduler"
    exit_code, stdout, stderr = run(command, cluster.scheduler_address)
    assert exit_code == 0, stderr
    assert "free text: review" in stdout
    assert "weekday(date)" in stdout
    assert hedgerow.load("model").score(*make_listings(100, seed=1)) > 0.7
