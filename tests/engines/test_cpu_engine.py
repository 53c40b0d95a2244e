"""The CPU engine's primitives against brute force, on data that breaks rounded products."""

from contextlib import contextmanager

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import xclust
from xclust._data.reading import open_rows
from xclust._engines.cpu.engine import CpuEngine
from xclust._engines.interface import TILE_ROWS, Centers, Moves, Nearest, Runs

KINDS = {
    "plain": lambda X: X,
    "offset": lambda X: X + 1e4,
    "one huge column": lambda X: X * np.where(np.arange(X.shape[1]) == 0, 3000, 1),
    "grid": lambda X: np.round(X) + 7,
    "tenths": lambda X: np.round(X) / 10,
    "one-hot": lambda X: 1.0 * (X.max(axis=1, keepdims=True) == X),
    "few distinct": lambda X: X[np.arange(len(X)) % 9],
    "tight and remote": lambda X: 1e-2 * X + 100 * np.sign(X[:, :1]),
    "rows of every length": lambda X: X * np.exp(8 * X[:, :1]),
}
N_ROWS, K = 300, 41


@contextmanager
def opened(X, metric="euclidean", **settings):
    with xclust.config_context(fused_kernels="always", **settings), open_rows(X, metric) as rows:
        assert rows.engine.name == "cpu"
        yield rows.blocks.only()


def centers_beside(block, points):
    return Centers(points if block.origin is None else points - block.origin, points)


def squares_in_order(X, points):
    return np.cumsum((X.astype("f8")[:, None] - points) ** 2, axis=2)[..., -1]


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.mark.parametrize(("width", "dtype"), [(1, "f4"), (3, "f8"), (17, "f4"), (70, "f4"), (70, "f8")])
@pytest.mark.parametrize("working_memory", [None, 0.01])
def test_nearest_centres_are_exact(kind, width, dtype, working_memory):
    rng = np.random.default_rng(width)
    X = kind(rng.normal(size=(N_ROWS, width))).astype(dtype)
    points, exclude, each = X[:K].astype("f8"), rng.integers(K, size=N_ROWS), np.arange(N_ROWS)
    table = squares_in_order(X, points)
    offsets = np.round(rng.random(K) * np.median(table))
    with opened(X, working_memory=working_memory) as block:
        engine, centers = block.engine, centers_beside(block, points)
        found = engine.nearest(block, centers)
        np.testing.assert_array_equal(found.labels, table.argmin(1))
        assert (found.upper >= np.sqrt(table.min(1))).all()

        barred = table + offsets
        barred[each, exclude] = np.inf
        np.testing.assert_array_equal(engine.nearest(block, centers, offsets, exclude).labels, barred.argmin(1))

        for count in 1, 5, K:
            few = engine.nearest_few(block, centers, count, offsets)
            np.testing.assert_array_equal(few.labels, np.argsort(table + offsets, kind="stable")[:, :count])
            np.testing.assert_allclose(few.squares, np.sort(table + offsets)[:, :count], rtol=1e-13)


@pytest.mark.parametrize("width", [3, 70])
def test_centres_in_many_parts_of_which_few_hold_a_contender(kind, width):
    X = kind(np.random.default_rng(width).normal(size=(1000, width))).astype("f4")
    points = X[np.r_[:980, :20]].astype("f8")  # the last part ties with the first
    X = X[:5]
    ranked = np.argsort(squares_in_order(X, points), kind="stable")
    with opened(X, working_memory=0.01) as block:
        centers = centers_beside(block, points)
        np.testing.assert_array_equal(block.engine.nearest(block, centers).labels, ranked[:, 0])
        np.testing.assert_array_equal(block.engine.nearest_few(block, centers, 4).labels, ranked[:, :4])


@pytest.mark.parametrize("width", [2, 70])
def test_nearest_among_candidates(kind, width):
    rng = np.random.default_rng(width)
    X = kind(rng.normal(size=(3 * TILE_ROWS, width))).astype("f4")
    points, tiles = X[:K].astype("f8"), rng.permutation(len(X)).reshape(3, TILE_ROWS)
    candidates = rng.random((3, K)) < np.array([[0.3], [1], [0]])
    candidates[2, 4] = True
    table = np.where(candidates[:, None, :], squares_in_order(X, points)[tiles], np.inf)
    known, reference = Nearest(np.full(tiles.shape, 4), np.ones(tiles.shape, "f4")), rng.random(tiles.shape, "f4")
    with opened(X) as block:
        arguments = centers_beside(block, points), tiles, candidates, known, reference, np.full((3, K), -7, "f4")
        found, minima = block.engine.nearest_among(block, *arguments)
    np.testing.assert_array_equal(found.labels, table.argmin(2))
    assert (found.upper[2] == 1).all()
    assert (minima[2] == -7).all()
    assert (minima[:2] <= (np.sqrt(table) * (1 + 1e-6) - reference[..., None]).min(1)[:2] + 1e-6).all()


@pytest.mark.parametrize(("rows_size", "centers_size"), [(1e-60, 1e-60), (1e60, 1e60), (1, 1e25), (1, 1e-30)])
def test_sizes_beyond_float32(rows_size, centers_size):
    rng = np.random.default_rng(0)
    X, points = rng.normal(size=(N_ROWS, 50)) * rows_size, rng.normal(size=(K, 50)) * centers_size
    with opened(X) as block:
        labels = block.engine.nearest(block, centers_beside(block, points)).labels
    np.testing.assert_array_equal(labels, squares_in_order(X, points).argmin(1))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize(("width", "k"), [(3, 5), (32, 2), (37, 700)])
def test_sums_and_residuals(metric, width, k):
    rng = np.random.default_rng(width)
    X = (rng.normal(size=(5000, width)) + 9).astype("f4")
    labels, others, weights, points = *rng.integers(k, size=(2, 5000)), rng.random(5000), rng.normal(size=(k, width))

    def summed(values, labels):
        sums = np.zeros((k, width + 1))
        np.add.at(sums, labels, np.c_[values, np.ones(5000)] * weights[:, None])
        return sums

    with opened(X, metric) as block:
        engine, values, order, runs = block.engine, block.read_all(), rng.permutation(5000), Runs.of(labels, k)
        for found, expected in [
            (engine.squared_residuals(block, points, labels), ((values - points[labels]) ** 2).sum(1)),
            (engine.sum_by_label(block, labels, k, weights), summed(values, labels)),
            (engine.sum_by_label(block, runs, K, weights[runs.index], points), summed(values - points[labels], labels)),
            (
                engine.sum_by_label(block, Moves(labels[order], others[order], order), k, weights),
                summed(values, others) - summed(values, labels),
            ),
        ]:
            np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-11)


@pytest.mark.parametrize(("width", "k"), [(3, 20), (70, 130)])
def test_threads_change_no_bit(width, k):
    X = np.random.default_rng(0).normal(size=(9000, width)).astype("f4")
    fits = []
    for n_threads in 1, 5:
        with xclust.config_context(fused_kernels="always", n_threads=n_threads, working_memory=8):
            model = xclust.KMeans(k, max_iter=6, random_state=0).fit(X)
        fits.append((model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_))
    assert fits[0] == fits[1]


@pytest.mark.parametrize(("working_memory", "n_copies"), [(None, 1), (0.5, 0)])
def test_beyond_the_budget_one_copy_is_kept_unless_the_user_set_it(monkeypatch, working_memory, n_copies):
    from xclust._engines.cpu.nearest import panels
    from xclust._engines.cpu.operands.packing import BYTES

    monkeypatch.setattr(panels, "memory_budget", lambda like: 2**10)
    X = np.random.default_rng(0).normal(size=(256, 200)).astype(np.float32)
    with xclust.config_context(fused_kernels="always", working_memory=working_memory), open_rows(X) as rows:
        block = rows.blocks.only()
        for tiles in (None, np.arange(256)[::-1].reshape(2, 128)):
            if (tiling := panels.Tiling(block, tiles)).can_keep(BYTES):
                tiling.keep(BYTES)
    assert len(block.copies[panels._Copies].by_kind) == n_copies


def test_narrow_rows_among_more_centres_than_a_bound_can_number(kind):
    rng = np.random.default_rng(0)
    X = kind(rng.normal(size=(N_ROWS + 601, 5))).astype("f4")
    points = X[N_ROWS:].astype("f8")
    table = squares_in_order(X, points)
    with opened(X) as block:
        centers = centers_beside(block, points)
        found = block.engine.nearest(block, centers)
        others = block.engine.nearest(block, centers, exclude=found.labels).labels
    np.testing.assert_array_equal(np.c_[found.labels, others], np.argsort(table, kind="stable")[:, :2])
    assert (found.upper >= np.sqrt(table.min(1))).all()


@pytest.mark.parametrize(("width", "dtype"), [(3, "f4"), (70, "f4"), (1500, "f4"), (70, "f8")])
@pytest.mark.parametrize("n_problems", [1, 2])
def test_tables_of_distances(kind, width, dtype, n_problems):
    X = kind(np.random.default_rng(width).normal(size=(N_ROWS, width))).astype(dtype)
    points = X[:90].astype("f8")
    problems = zip(np.split(X, n_problems), np.split(points, n_problems), strict=True)
    expected = np.vstack([cdist(*problem) for problem in problems])
    with opened(X) as block:
        for power in 1, 2:
            table = block.engine.distances(block, centers_beside(block, points), dtype, power == 2, n_problems)
            assert table.dtype == dtype
            np.testing.assert_allclose(table, expected**power, rtol=power * (1e-5 if dtype == "f4" else 1e-9))


@pytest.mark.parametrize(("width", "k"), [(4, 400), (70, 100)])
def test_a_large_fit_skips_centres_by_itself(monkeypatch, width, k):
    shares = []
    search = CpuEngine.nearest_among

    def watch(engine, block, centers, tiles, candidates, *more):
        shares.append(candidates.mean())
        return search(engine, block, centers, tiles, candidates, *more)

    monkeypatch.setattr(CpuEngine, "nearest_among", watch)
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(20_000, 4)) @ rng.normal(size=(4, width))).astype("f4")
    model = xclust.KMeans(k, init=X[:k], max_iter=8, tol=0).fit(X)
    assert shares[-1] < 0.7
    np.testing.assert_array_equal(model.labels_, cdist(X, model.cluster_centers_).argmin(1))
