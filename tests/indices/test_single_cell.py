"""The manual's recipe for single cells, against values that scib-metrics 0.5.10 gave for the same rows."""

import numpy as np
import pytest

import xclust
from tests.test_docs import SNIPPETS

LABEL_SCORES = {"euclidean": 0.7206886, "cosine": 0.8304191}
BATCH_SCORES = {
    ("euclidean", "nearest"): 0.9036296,
    ("euclidean", "mean_other"): 0.8840118,
    ("euclidean", "furthest"): 0.8298495,
    ("cosine", "nearest"): 0.8034732,
    ("cosine", "mean_other"): 0.7731937,
    ("cosine", "furthest"): 0.6749684,
}


def cells():
    """With a type that one batch alone has, one with a batch for every cell, and a batch of one cell."""
    rng = np.random.default_rng(0)
    types = np.r_[rng.choice(4, 600, p=[0.6, 0.25, 0.1, 0.05]), [4] * 20, [5] * 3]
    batches = np.r_[rng.choice(3, 599, p=[0.6, 0.3, 0.1]), 3, [0] * 20, 0, 1, 2]
    X = 2 * rng.normal(size=(6, 20))[types] + 0.5 * rng.normal(size=(4, 20))[batches] + rng.normal(size=(623, 20))
    return X.astype("float32"), types, batches


@pytest.fixture(scope="module")
def recipe():
    [snippet] = [text for text in SNIPPETS["recipes.md"] if "def batch_score" in text]
    names = {"np": np, "xclust": xclust}
    exec(snippet.partition("\n\n\nbatches = ")[0], names)
    return names


@pytest.mark.parametrize("metric", LABEL_SCORES)
def test_label_score(recipe, metric):
    X, types, _ = cells()
    assert recipe["label_score"](X, types, metric=metric) == pytest.approx(LABEL_SCORES[metric], abs=1e-5)


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize(("metric", "between"), BATCH_SCORES)
def test_batch_score(recipe, metric, between):
    found = recipe["batch_score"](*cells(), metric=metric, between=between)
    assert found == pytest.approx(BATCH_SCORES[metric, between], abs=1e-5)
