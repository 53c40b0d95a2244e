"""A row of weight 0 is absent from a fit, whatever it holds."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import xclust

GOOD = np.random.default_rng(0).normal(size=(300, 5)) + 8 * np.eye(3, 5)[np.arange(300) % 3] + 40
PADDINGS = {
    "euclidean": [np.nan, np.inf, 1e200],
    "cosine": [np.nan, 0.0, 5e-310],
    "correlation": [-np.inf, 0.0, 7.0],
}
FITS = {
    "fit": lambda **options: xclust.KMeans(3, random_state=0, **options).fit,
    "batches": lambda **options: xclust.MiniBatchKMeans(3, random_state=0, **options).fit,
    "partial_fit": lambda **options: xclust.MiniBatchKMeans(3, random_state=0, **options).partial_fit,
}


def padded(metric="euclidean"):
    """Rows 0 to 59 cannot be placed, and rows 60 to 79 can. Only the others have weight."""
    X = np.vstack([np.repeat(PADDINGS[metric], 20)[:, None] * np.ones(5), GOOD[:20] + 0.1, GOOD])
    return X, np.r_[np.zeros(80), 1 + np.arange(300) % 4]


@pytest.mark.parametrize("metric", PADDINGS)
@pytest.mark.parametrize("kind", FITS)
def test_the_fit_is_that_of_the_other_rows(backend, kind, metric):
    X, weights = padded(metric)
    model = FITS[kind](metric=metric)(backend.array(X), sample_weight=backend.array(weights))
    plain = FITS[kind](metric=metric)(backend.array(GOOD), sample_weight=backend.array(weights[80:]))
    labels = backend.host(model.labels_)
    assert backend.host(model.cluster_centers_) == pytest.approx(backend.host(plain.cluster_centers_))
    assert labels[:60].tolist() == [-1] * 60
    assert np.array_equal(labels[60:], backend.host(model.predict(backend.array(X[60:]))))
    assert model.score(backend.array(X), sample_weight=backend.array(weights)) == pytest.approx(-plain.inertia_)


@pytest.mark.parametrize("metric", PADDINGS)
@pytest.mark.parametrize("kind", ["KMeans", "BatchedKMeans"])
def test_fit_transform_gives_nan_to_rows_without_a_place(backend, kind, metric):
    X, weights = padded(metric)
    X = X[None] if kind == "BatchedKMeans" else X
    model = getattr(xclust, kind)(3, metric=metric, random_state=0)
    table = backend.host(model.fit_transform(backend.array(X), sample_weight=backend.array(weights)))
    assert np.isnan(table[..., :60, :]).all()
    assert table[..., 60:, :] == pytest.approx(backend.host(model.transform(backend.array(X[..., 60:, :]))))


@pytest.mark.parametrize("hold", [pd.DataFrame, sparse.csr_array, lambda X: xclust.stream(np.split(X, [50, 70, 200]))])
def test_fit_transform_of_other_containers(hold):
    X, weights = padded()
    X = np.pad(X, [(0, 0), (0, 5000 if hold is sparse.csr_array else 0)])
    model = xclust.KMeans(3, random_state=0)
    table = model.fit_transform(hold(X), sample_weight=weights)
    assert np.isnan(table[:60]).all()
    assert table[60:] == pytest.approx(model.transform(X[60:]))


def in_dask(X):
    return pytest.importorskip("dask.array").from_array(X, chunks=(70, -1))


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize(
    "hold", [pd.DataFrame, np.ma.masked_invalid, lambda X: xclust.stream(np.split(X, [50, 70, 200])), in_dask]
)
def test_missing_values_and_whole_blocks_may_be_absent(kind, hold):
    X, weights = padded()
    labels = np.asarray(FITS[kind]()(hold(X), sample_weight=weights).labels_)
    assert labels[:60].tolist() == [-1] * 60
    assert xclust.rand_score(labels[60:], np.r_[:20, :300] % 3) == 1


def test_a_later_batch_a_history_and_a_sweep_have_a_label_for_every_row():
    X, weights = padded()
    model = xclust.MiniBatchKMeans(3, random_state=0).partial_fit(GOOD).partial_fit(X, sample_weight=weights)
    steps = xclust.KMeans(3, keep_history=True, random_state=0).fit(X, sample_weight=weights).history_
    for labels in model.labels_, steps[-1].labels:
        assert np.array_equal(labels < 0, np.arange(380) < 60)
    assert xclust.select_k(X, range(2, 6), sample_weight=weights, random_state=0).best_k == 3


def test_a_history_is_drawn_without_the_rows_that_have_no_place():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    X, weights = padded()
    model = xclust.KMeans(3, keep_history=True, random_state=0).fit(X, sample_weight=weights)
    [panel] = xclust.plot.history(X, model, ax=figure.subplots(1, 1, squeeze=False)[0])
    assert len(panel.collections[0].get_offsets()) == 320


def test_a_bad_row_with_weight_is_still_named():
    X, weights = padded()
    weights[3] = 1
    with pytest.raises(ValueError, match="NaN in row 3"):
        xclust.KMeans(3).fit(X, sample_weight=weights)
