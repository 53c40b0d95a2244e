"""The fused kernels against brute force: on a GPU if there is one, and otherwise in Triton's interpreter."""

import math
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn import cluster

import xclust
from tests import reference
from tests.datasets import make
from tests.kmeans.test_kmeans import check_steps
from xclust._data.reading import open_rows, read_rows
from xclust._data.rows import Rows
from xclust._data.shards import Local
from xclust._data.sources import Source
from xclust._engines import choice
from xclust._engines.groups import Groups, Pairs
from xclust._engines.interface import Block, Centers, Moves, Nearest

pytest.importorskip("triton")

from xclust._engines.cuda import pairs
from xclust._engines.cuda.engine import CudaEngine
from xclust._engines.cuda.operands import WorkingCopy
from xclust._engines.cuda.precision import Precision

CASES = [("blobs", 384), ("offset", 100), ("repeated", 40), ("tight and far", 3), ("heavy tails", 600), ("tiny", 17)]


@pytest.fixture(params=["half", "split"])
def precision(request, monkeypatch, no_shortcuts):
    """Every block keeps to one precision."""
    split_columns = 0 if request.param == "half" else math.inf
    monkeypatch.setattr(Precision, "note", lambda *args: None)
    for name in ("CUDA", "CUDA_ALWAYS"):
        monkeypatch.setattr(choice, name, replace(getattr(choice, name), split_columns=split_columns))


def block_of(backend, X):
    data = backend.array(X)
    return Block(choice.choose_engine(data, *X.shape, choice.Job()), data, data.dtype)


def two_groups(remote, share):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(400, 24)) + remote * (rng.random((400, 1)) < share)).astype(np.float32)


def check_nearest(backend, X, centers):
    """Returns the block."""
    squares = reference.squares_to(X.astype(np.float64), centers)
    with open_rows(backend.array(X), for_nearest=True) as rows:
        [block] = rows.blocks
        shifted = backend.array(centers) - (0 if block.origin is None else block.origin)
        for _ in range(2):  # while the precision is being judged, and afterwards
            labels, upper = map(backend.host, block.engine.nearest(block, Centers(shifted)))
            np.testing.assert_array_equal(labels, squares.argmin(axis=1))
            assert (upper >= np.sqrt(squares.min(axis=1))).all()
    return block


@pytest.mark.usefixtures("precision")
@pytest.mark.parametrize(
    ("metric", "dtype"), [("euclidean", "float32"), ("cosine", "float32"), ("euclidean", "float64")]
)
@pytest.mark.parametrize(("kind", "d"), CASES)
def test_row_primitives(kernel_backend, kind, d, metric, dtype):
    X, labels = make(kind, 333, d, 2, dtype)
    rng, array = np.random.default_rng(0), kernel_backend.array
    weights, offsets, exclude = rng.random(333), rng.random(140), rng.integers(140, size=333)
    with open_rows(array(X), metric) as rows:
        [block] = rows.blocks
        assert isinstance(block.engine, CudaEngine)
        exact = kernel_backend.host(block.read(slice(0, 333), block.xp.float64))
        centers, offsets = exact[:140] + 0.1 * (exact[140:280] - exact[:140]), offsets * exact.var()
        squares = reference.squares_to(exact, centers)

        sums = kernel_backend.host(block.engine.sum_by_label(block, array(labels), 3, array(weights)))
        expected = (np.eye(3)[labels].T * weights) @ np.c_[exact, np.ones(333)]
        np.testing.assert_allclose(sums, expected, rtol=1e-9, atol=1e-12 * abs(exact).max())
        moves = kernel_backend.host(
            block.engine.sum_by_label(block, Moves(array(labels), array(exclude % 3)), 3, array(weights))
        )
        expected = (np.eye(3)[exclude % 3].T * weights) @ np.c_[exact, np.ones(333)]
        np.testing.assert_allclose(sums + moves, expected, rtol=1e-9, atol=1e-12 * abs(exact).max())
        residuals = kernel_backend.host(block.engine.squared_residuals(block, array(centers), array(exclude)))
        np.testing.assert_allclose(residuals, squares[np.arange(333), exclude], rtol=1e-9, atol=1e-28)

        found, upper = map(kernel_backend.host, block.engine.nearest(block, Centers(array(centers))))
        reference.assert_nearest(found, squares)
        assert (upper >= np.sqrt(squares.min(axis=1))).all()
        squares[np.arange(333), exclude] = np.inf
        found = block.engine.nearest(block, Centers(array(centers)), array(offsets), array(exclude)).labels
        reference.assert_nearest(kernel_backend.host(found), squares + offsets)


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_divide_sums(kernel_backend, unit):
    rng = np.random.default_rng(0)
    (centers, means), totals = rng.normal(size=(2, 20, 150)), unit * np.r_[0, 0.4, 0.6, 1:18]
    sums = np.c_[means * totals[:, None], totals]
    sums[3, :-1], means[[0, 1, 3]] = np.nan, centers[[0, 1, 3]]
    with np.errstate(all="ignore"):
        moved, report = CudaEngine(choice.CUDA).divide_sums(
            kernel_backend.array(sums), kernel_backend.array(centers), unit / 2
        )
    np.testing.assert_allclose(kernel_backend.host(moved), means, rtol=1e-14)
    np.testing.assert_allclose(
        kernel_backend.host(report), [np.square(means - centers).sum(axis=1), totals], rtol=1e-13
    )


@pytest.mark.parametrize(("kind", "d"), CASES)
def test_trying_all_centers(kernel_backend, kind, d):
    X, _ = make(kind, 70, d, 2)
    rng, array = np.random.default_rng(0), kernel_backend.array
    centers, offsets, exclude = X[:6].astype(float), rng.random(6) * X.var(axis=0).sum(), rng.integers(6, size=70)
    assert check_nearest(kernel_backend, X, centers).copies[WorkingCopy].operands is None
    squares = reference.squares_to(X, centers) + offsets
    squares[np.arange(70), exclude] = np.inf
    block = block_of(kernel_backend, X)
    found = block.engine.nearest(block, Centers(array(centers)), array(offsets), array(exclude)).labels
    np.testing.assert_array_equal(kernel_backend.host(found), squares.argmin(axis=1))


@pytest.mark.usefixtures("precision")
@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int8", "int64", "bool"])
def test_ties_of_two_and_of_many_go_to_the_lowest_label(kernel_backend, dtype):
    X = np.random.default_rng(0).integers(2, size=(300, 32)).astype(dtype)
    check_nearest(kernel_backend, X, X[np.r_[:130, 5, 5, 7]].astype(float))


@pytest.mark.usefixtures("both_routes")
def test_integers_beyond_float32_keep_their_digits(kernel_backend):
    X = 2**30 * np.array([[1], [-1]]).repeat(50, axis=0) + np.arange(100)[:, None]
    check_nearest(kernel_backend, X, X[::10] + 0.25)


@pytest.mark.usefixtures("precision")
@pytest.mark.parametrize("scale", [2.0**-22, 1, 2.0**13])
def test_float16_rows_are_screened_where_they_lie(kernel_backend, scale):
    X = (scale * np.random.default_rng(0).normal(size=(200, 64))).astype(np.float16)
    values = (
        check_nearest(kernel_backend, X, (X[:40].astype(float) + X[40:80]) / 3).copies[WorkingCopy].operands.rows.values
    )
    np.testing.assert_array_equal(kernel_backend.host(values), X)


@pytest.mark.usefixtures("precision")
@pytest.mark.parametrize("far", [4e18, 1e19, 1e25])
def test_centers_whose_scores_overflow(kernel_backend, far):
    X, _ = make("blobs", 50, 20, 2)
    check_nearest(kernel_backend, X, far * np.array([[1.5], [1.0], [1.2], [1.1]]) * np.eye(4, 20))


@pytest.mark.usefixtures("precision")
@pytest.mark.parametrize("d", [3, 32, 200, 4096])
def test_scores_are_lower_bounds_where_every_rounding_errs_alike(kernel_backend, d):
    """Positive terms make tensor cores truncate all in one direction, and values just off a half round far."""
    rng, array = np.random.default_rng(0), kernel_backend.array
    X = (1 + 2.0**-11 * rng.choice([0.999, 1.001], (128, 1)) + 2.0**-22 * rng.random((128, d))).astype(np.float32)
    X[64:] = 1 + rng.random((64, d))
    centers, tiles = X[::8] * (1 + 1e-7 * rng.random((16, d))), np.repeat(np.arange(0, 128, 16), 128).reshape(8, 128)
    known = Nearest(array(tiles), array(tiles, "float32"))
    table, distances = np.zeros((8, 16), np.float32), np.sqrt(reference.squares_to(X[::16], centers))
    block, zeros = block_of(kernel_backend, X), array(0 * tiles, "float32")
    found, minima = block.engine.nearest_among(
        block, Centers(array(centers)), array(tiles), array(table == 0), known, zeros, array(table)
    )
    assert (kernel_backend.host(minima) <= distances).all()
    assert (kernel_backend.host(found.upper)[:, 0] >= distances.min(axis=1)).all()
    np.testing.assert_array_equal(kernel_backend.host(found.labels)[:, 0], distances.argmin(axis=1))


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(
    ("remote", "share", "is_split", "given_up"),
    [(0, 0.5, False, set()), (30, 0.5, True, set()), (1e4, 0.5, True, {100}), (1e4, 0.1, True, set())],
)
def test_precision_rises_with_the_work_of_the_recheck(kernel_backend, remote, share, is_split, given_up):
    X = two_groups(remote, share)
    precision = check_nearest(kernel_backend, X, X[:100].astype(float)).findings[Precision]
    assert (precision.is_split, precision.given_up) == (is_split, given_up)


@pytest.mark.usefixtures("no_shortcuts")
def test_extra_copies_must_fit_the_budget(kernel_backend):
    X = two_groups(30, 0.5)
    with xclust.config_context(working_memory=0.02):
        assert check_nearest(kernel_backend, X, X[:100].astype(float)).copies[WorkingCopy].operands.rows.lows is None
        X = X.astype(np.int8)
        assert check_nearest(kernel_backend, X, X[:100].astype(float)).copies[WorkingCopy].operands is None


@pytest.mark.usefixtures("no_shortcuts")
def test_a_streamed_block_remembers_its_precision(kernel_backend):
    X = kernel_backend.array(two_groups(30, 0.5))
    arrays = Local([X], lambda items: (item.clone() for item in items))
    blocks = read_rows(Source.of_array(X, True)._replace(arrays=arrays), "euclidean").blocks
    for _ in range(3):
        blocks.map(lambda block: block.engine.nearest(block, Centers(block.read(slice(0, 100), block.xp.float64))))
    precision = blocks.only().findings[Precision]
    assert (precision.is_split, precision.n_screens[100]) == (True, 3)


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("kind", "d", "k"), [("uniform", 2, 40), ("blobs", 70, 9), ("heavy tails", 20, 135), ("tight and far", 20, 90)]
)
def test_pruned_iterations(kernel_backend, kind, d, k, dtype):
    X, _ = make(kind, 700, d, 5, dtype)
    init = X[np.sort(np.unique(X, axis=0, return_index=True)[1])[:k]]
    check_steps(kernel_backend, X, init, max_iter=6)


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(
    ("kind", "d", "metric"),
    [
        ("blobs", 24, "euclidean"),
        ("needles", 20, "euclidean"),
        ("nearly repeated", 130, "euclidean"),
        ("huge", 3, "euclidean"),
        ("offset", 5, "manhattan"),
    ],
)
@pytest.mark.parametrize(("dtype", "each", "mean"), [("float32", 1e-4, 1e-5), ("float64", 1e-9, 1e-9)])
def test_silhouette(kernel_backend, kind, d, metric, dtype, each, mean):
    X, labels = make(kind, 400, d, 3, dtype)
    values = kernel_backend.host(xclust.silhouette_samples(kernel_backend.array(X), labels, metric=metric))
    expected = reference.silhouettes(X, labels, metric)
    np.testing.assert_allclose(values, expected, rtol=0, atol=each)
    assert values.mean() == pytest.approx(expected.mean(), abs=mean)


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(("between", "within"), [("single", "diameter"), ("complete", "average")])
@pytest.mark.parametrize(("kind", "d"), [("nearly repeated", 40), ("uniform", 2)])
def test_dunn(kernel_backend, kind, d, between, within):
    X, labels = make(kind, 200, d, 3)
    labels[:3] = (labels[:3] + 1) % 3
    value = xclust.dunn_score(kernel_backend.array(X), labels, between=between, within=within)
    assert value == pytest.approx(reference.dunn(X, labels, between, within), rel=1e-4)


@pytest.mark.usefixtures("no_shortcuts")
def test_steps_that_are_queued_ahead_change_nothing(kernel_backend, monkeypatch):
    """Two equal starts leave a cluster empty, so the step that was queued for the first update has to be dropped."""
    X, _ = make("blobs", 100, 3, 3)
    expect, steps = Rows.expect, []
    monkeypatch.setattr(Rows, "expect", lambda rows, step: expect(rows, lambda: steps.append(step())))
    options = {"init": X[[0, 0, 1]], "max_iter": 4, "tol": 0}
    model = xclust.KMeans(3, **options).fit(kernel_backend.array(X))
    peer = cluster.KMeans(3, **options).fit(X)
    assert len(steps) == min(model.n_iter_, 3)
    assert (model.inertia_, model.n_iter_) == (pytest.approx(peer.inertia_, rel=1e-5), peer.n_iter_)


@pytest.mark.usefixtures("no_shortcuts")
def test_the_audit_catches_sums_whose_roundings_do_not_cancel(kernel_backend, monkeypatch):
    """The members are one clump of nearly equal rows, which half precision moves all in the same direction."""
    rng, array = np.random.default_rng(0), kernel_backend.array
    X = rng.normal(size=(40, 20)).astype(np.float32)
    members = (rng.normal(size=20) + 1e-7 * rng.normal(size=(100, 20))).astype(np.float32)
    group = Groups(array(members), array((members**2).sum(axis=1)), array(np.zeros((1, 20))), np.array([100]))
    block, listed = block_of(kernel_backend, X), Pairs.where(array(np.ones((1, 40), bool)))
    expected = np.sqrt(reference.squares_to(X, members)).sum(axis=1)

    def worst_error():
        with np.errstate(all="ignore"):
            sums = block.engine.reduce_distances(block, listed, group, "sum")
        return abs(kernel_backend.host(sums) / expected - 1).max()

    assert worst_error() < 1e-6
    monkeypatch.setattr(pairs, "_TOLERANCE", math.inf)
    assert worst_error() > 2e-5


@pytest.mark.parametrize(("capability", "kibibytes"), [(80, 99), (90, 227)])
def test_kernels_compile_and_fit_shared_memory(capability, kibibytes):
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.compile_kernels", str(capability), str(kibibytes * 1024)]
    result = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
