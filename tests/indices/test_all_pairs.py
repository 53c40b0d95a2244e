"""The C-index, gamma, point-biserial and McClain-Rao, against their formulas on all distances."""

import numpy as np
import pytest
from scipy.spatial.distance import squareform

import xclust
from tests.indices.test_density import KINDS, awkward_rows, table_of
from xclust.indices.all_pairs._passes import AllPairs

NAMES = ["c_index", "gamma", "point_biserial", "mcclain_rao"]


def direct(D, labels):
    distances, is_between = squareform(D, checks=False), squareform(labels[:, None] != labels, checks=False)
    within, between, ascending = np.sort(distances[~is_between]), np.sort(distances[is_between]), np.sort(distances)
    least, greatest = ascending[: len(within)].sum(), ascending[-len(within) :].sum()
    concordant = np.searchsorted(within, between * (1 - 1e-14)).sum()
    discordant = np.searchsorted(between, within * (1 - 1e-14)).sum()
    return {
        "c_index": (within.sum() - least) / (greatest - least),
        "gamma": (concordant - discordant) / (concordant + discordant),
        "point_biserial": np.corrcoef(distances, is_between)[0, 1],
        "mcclain_rao": within.mean() / between.mean(),
    }


def report(X, labels, **options):
    return dict(xclust.evaluate(X, labels, indices=NAMES, **options))


def slabs(X):
    return np.argsort(X[:, 0]).argsort() * 4 // len(X)


@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("kind", KINDS)
def test_few_awkward_rows_are_exact(backend, kind, width):
    X = awkward_rows(kind, 70, width)
    expected = direct(table_of(X, "euclidean"), slabs(X))
    assert report(backend.array(X), slabs(X)) == pytest.approx(expected, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize(("fused_kernels", "working_memory"), [(False, 32), ("always", 4), ("always", None)])
@pytest.mark.parametrize("kind", KINDS)
def test_many_awkward_rows(kind, fused_kernels, working_memory):
    X = awkward_rows(kind, 400, 3)
    with xclust.config_context(fused_kernels=fused_kernels, working_memory=working_memory):
        assert report(X, slabs(X)) == pytest.approx(direct(table_of(X, "euclidean"), slabs(X)), abs=1e-6)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine", "correlation", "manhattan", "precomputed"])
def test_metrics(backend, metric):
    X, labels = awkward_rows("blobs", 40, 20), np.arange(40) % 4 - 1
    D, kept = table_of(X, metric), labels >= 0
    found = report(backend.array(D if metric == "precomputed" else X), labels, metric=metric, noise_label=-1)
    assert found == pytest.approx(direct(D[kept][:, kept], labels[kept]), rel=1e-9)


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize("kind", ["blobs", "tight and remote", "repeats"])
def test_a_first_pass_in_float32(backend, kind):
    X = awkward_rows(kind, 380, 20)
    assert report(backend.array(X), slabs(X)) == pytest.approx(direct(table_of(X, "euclidean"), slabs(X)), abs=2e-6)


@pytest.mark.parametrize("scale", [1, 0.1])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_binary_rows_tie(backend, metric, scale):
    X = np.random.default_rng(0).integers(2, size=(60, 40))
    expected = direct(table_of(X, metric), X[:, 0] + X[:, 1])
    assert report(backend.array(X * scale), X[:, 0] + X[:, 1], metric=metric) == pytest.approx(expected, rel=1e-9)


UNEVEN = {
    "even": lambda X: X,
    "long tails": lambda X: np.exp(2 * X),
    "mild tails": np.exp,
    "outliers": lambda X: X * np.where(np.arange(len(X)) % 50, 1, 300)[:, None],
    "two remote groups": lambda X: X + 30 * (X[:, 1:2] > 1),
}


@pytest.mark.parametrize("fused_kernels", [False, "always"])
@pytest.mark.parametrize("kind", UNEVEN)
def test_one_pass_serves_all_four(monkeypatch, kind, fused_kernels):
    passes = []
    tally = AllPairs.tally
    monkeypatch.setattr(AllPairs, "tally", lambda *args, **options: passes.append(args) or tally(*args, **options))
    X = UNEVEN[kind](np.random.default_rng(0).normal(size=(900, 3)))
    with xclust.config_context(fused_kernels=fused_kernels):
        assert report(X, slabs(X)) == pytest.approx(direct(table_of(X, "euclidean"), slabs(X)), abs=1e-5)
    assert len(passes) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
def test_a_weight_counts_as_repeats(backend, metric):
    X, counts = awkward_rows("blobs", 40, 3), np.arange(40) % 4
    expected = direct(table_of(X.repeat(counts, 0), metric), slabs(X).repeat(counts))
    rows = backend.array(table_of(X, metric) if metric == "precomputed" else X)
    for name in NAMES[2:]:
        score = getattr(xclust, f"{name}_score")
        assert score(rows, slabs(X), metric=metric, sample_weight=counts) == pytest.approx(expected[name], rel=1e-9)
        with pytest.raises(ValueError, match="whole numbers"):
            score(rows, slabs(X), metric=metric, sample_weight=counts / 2)


@pytest.mark.parametrize("fused_kernels", [False, "always"])
@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_a_stream_beyond_the_budget(metric, fused_kernels):
    X = awkward_rows("blobs", 60, 300) + 100
    labels = np.where(np.arange(60) < 20, -1, slabs(X))
    with xclust.config_context(working_memory=0.2, fused_kernels=fused_kernels):
        found = report(xclust.stream(np.split(X, 3)), labels, metric=metric, noise_label=-1)
    assert found == pytest.approx(direct(table_of(X[20:], metric), labels[20:]), rel=1e-9)


@pytest.mark.parametrize("seed", range(30))
def test_tiny_sets_full_of_ties(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(4, 30)
    X = rng.integers(3, size=(n, 1 + seed % 2)) * (rng.random((n, 1)) < rng.random())
    X[0], labels = 10 ** (1 + seed % 5), rng.permutation(n) % rng.integers(2, n)
    assert report(X, labels) == pytest.approx(direct(table_of(X, "euclidean"), labels), rel=1e-7, abs=1e-12)


@pytest.mark.parametrize("scale", [1e-90, 1e90])
def test_distances_too_extreme_to_square(scale):
    with pytest.raises(ValueError, match="Rescale"):
        xclust.point_biserial_score(scale * np.arange(6)[:, None], [0, 1] * 3, metric="sqeuclidean")


def test_limits(backend):
    apart = report(backend.column([0, 0, 0, 5, 5]), [0, 0, 0, 1, 1])
    assert apart == {"c_index": 0, "gamma": 1, "point_biserial": pytest.approx(1), "mcclain_rao": 0}
    crossed = report(backend.array([[0, 0], [1, 1], [0, 1], [1, 0]]), [0, 0, 1, 1])
    assert crossed == pytest.approx({"c_index": 1, "gamma": -1, "point_biserial": -1, "mcclain_rao": 2**0.5})
    equidistant = report(backend.array(np.eye(30) / 3), np.arange(30) % 3)
    assert equidistant == pytest.approx(dict.fromkeys(NAMES, np.nan) | {"mcclain_rao": 1}, nan_ok=True)
    parallel = report(backend.array(np.outer(np.arange(1, 7), [0.1, 0.7, 0.3])), np.arange(6) % 2, metric="cosine")
    assert np.isnan(list(parallel.values())).all()
