"""The CPU kernels for pairs of rows, on data that breaks rounded products."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import xclust
from tests import reference
from xclust._engines.audit import audit
from xclust._engines.choice import CPU
from xclust._engines.cpu.engine import CpuEngine
from xclust._engines.cpu.pairs import reduce as pair_kernels
from xclust._engines.groups import Groups, Pairs
from xclust._engines.interface import Block

ENGINE = CpuEngine(CPU)
KINDS = {
    "plain": lambda X: X,
    "one huge column": lambda X: X * np.where(np.arange(X.shape[1]) == 0, 3000, 1),
    "near duplicates": lambda X: X[np.arange(len(X)) % 90] + 1e-3 * X,
    "a few clumps": lambda X: X[np.arange(len(X)) % 5] + 1e-6 * X,
    "tight and remote": lambda X: 1e-2 * X + 100 * np.sign(X[:, :1]),
    "rows of every length": lambda X: X * np.exp(2 * X[:, :1]),
    "signs along one axis": lambda X: np.sign(X + X[:, :1] * X[:1]),
    "binary": lambda X: X > 1,
    "three levels": lambda X: np.rint(X / 2) + 0.3 * (X > 2),
}


@pytest.fixture(autouse=True)
def kernels():
    with xclust.config_context(fused_kernels="always"):
        yield


def rows(kind, n, width, dtype="float32"):
    return KINDS[kind](np.random.default_rng(0).normal(size=(n, width))).astype(dtype)


def as_groups(X, sizes, weights=None):
    """Consecutive rows, around points that are not their means, as the parts of a large cluster are."""
    block, owners = Block.of_points(ENGINE, X), np.repeat(np.arange(len(sizes)), sizes)
    centers = block.representable(
        np.stack([X[owners == group][:20].mean(axis=0, dtype=float) for group in range(len(sizes))])
    )
    offsets, norms = ENGINE.gather_offsets(block, np.arange(len(X)), centers, owners)
    return block, Groups(offsets, norms, centers, np.array(sizes), np.arange(len(X)), weights)


@pytest.mark.parametrize("kind", KINDS)
def test_wide_reductions(kind):
    """In 8 bits where the processor has them. The two large groups are paired with each other both ways."""
    X, sizes = rows(kind, 1200, 203), [530, 3, 600, 67]
    weights = np.random.default_rng(0).uniform(0.5, 2, 1200)
    (block, groups), table = as_groups(X, sizes, weights), cdist(X, X)
    pairs = Pairs.where(np.random.default_rng(0).random((4, 1200)) < 0.9)
    scales = np.sqrt(np.maximum.reduceat(groups.norms, groups.starts)[pairs.groups] + groups.norms[pairs.rows])

    sums = np.add.reduceat(table * weights, groups.starts, axis=1)[pairs.rows, pairs.groups]
    lengths = np.add.reduceat(weights, groups.starts)[pairs.groups] * np.sqrt(groups.norms[pairs.rows])
    errors = (ENGINE.reduce_distances(block, pairs, groups, "sum") - sums) / np.maximum(sums, lengths)
    assert abs(errors).max() < 3e-5
    assert abs(errors.mean()) < 2e-6
    for how, function in ("min", np.minimum), ("max", np.maximum):
        expected = function.reduceat(table, groups.starts, axis=1)[pairs.rows, pairs.groups]
        errors = ENGINE.reduce_distances(block, pairs, groups, how) ** 2 - expected**2
        assert (abs(errors) <= 1e-5 * (scales**2 + expected**2)).all()


@pytest.mark.parametrize(("width", "p"), [(3, 2), (20, 1), (20, 2)])
def test_float64_sums_with_mirrored_groups(width, p):
    X = rows("near duplicates", 1100, width, "float64")
    block, groups = as_groups(X, [520, 580])
    sums = ENGINE.reduce_distances(block, Pairs.where(np.ones((2, 1100), bool)), groups, "sum", p)
    np.testing.assert_allclose(sums, np.add.reduceat(cdist(X, X, "minkowski", p=p), [0, 520]).ravel(), rtol=1e-11)


@pytest.mark.parametrize("kind", ["plain", "one huge column"])
def test_sums_of_squared_forms_are_not_too_small(kind):
    X = rows(kind, 400, 130)
    forms = Groups(X[:131], X[131:262, 1].copy(), np.ones((1, 130)), np.array([131]))
    sums = ENGINE.reduce_distances(
        Block(ENGINE, X, np.float32), Pairs.where(np.ones((1, 400), bool)), forms, "squared gaps"
    )
    expected = ((forms.norms - 2 * (X - forms.centers) @ forms.offsets.T) ** 2).sum(axis=1)
    assert (sums >= (1 - 1e-5) * expected).all()
    assert np.median(sums / expected) < 1.5


@pytest.mark.parametrize("shape", [(2, 33, 70), (1, 130, 41)])
def test_gram_matrices_and_their_factors(shape):
    stack = np.random.default_rng(0).normal(size=shape).astype("float32")
    for matrices in stack, stack.mT, stack[:, :, 1:]:
        np.testing.assert_allclose(ENGINE.gram(matrices), matrices.mT @ matrices, atol=2e-4)
    squares = stack.astype(float) @ stack.mT + np.eye(shape[1])
    np.testing.assert_allclose(ENGINE.cholesky(squares), np.linalg.cholesky(squares), atol=1e-10)


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_threads_change_no_bit(dtype):
    X = (10 * rows("plain", 1500, 130)).astype(dtype)
    labels = np.digitize(X[:, 0], [-12, -3, 8])
    results = []
    for n_threads in 1, 5:
        with xclust.config_context(n_threads=n_threads):
            results.append(xclust.silhouette_samples(X, labels))
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], reference.silhouettes(X, labels), atol=1e-8 if dtype == "int8" else 3e-5)


@pytest.mark.parametrize(
    ("errors", "is_redone"), [([1, -1], False), ([1, 1], True), ([3, -3], True), ([np.nan, 0], False)]
)
def test_the_audit_redoes_groups_with_a_large_error_or_a_bias(errors, is_redone):
    pairs = Pairs.where(np.ones((2, 100), bool))
    sums = 1 + 1e-5 * np.concatenate([np.full(100, 0.1), np.repeat(errors, 50)])
    expected = np.where(np.isnan(sums) | (pairs.groups == 1) & is_redone, 1, sums)
    np.testing.assert_array_equal(audit(sums, pairs, lambda listed: np.ones(len(listed.rows)), 8, 2e-5, 4e-6), expected)


def test_values_on_a_lattice_do_not_all_round_one_way(monkeypatch):
    """Signs less their mean over 100 rows are multiples of 0.02, which some rows' steps nearly divide."""
    monkeypatch.setattr(pair_kernels, "audit", lambda sums, *_: sums)
    X = rows("signs along one axis", 1000, 768)
    block, groups = as_groups(X, [100] * 10)
    sums = ENGINE.reduce_distances(block, Pairs.where(np.ones((10, 1000), bool)), groups, "sum")
    errors = abs(sums / np.add.reduceat(cdist(X, X), groups.starts).ravel() - 1)
    is_given_up = np.isnan(errors)  # for the audit to redo
    assert is_given_up.mean() < 0.5, is_given_up.mean()
    assert errors[~is_given_up].max() < 6e-5
