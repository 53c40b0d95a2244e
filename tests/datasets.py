"""Seeded data chosen to break bounds and product formulas."""

import numpy as np

from tests.reference import squares_to, unit_rows


def _around(rng, n, d, k, noise, spacing=1.0):
    return spacing * rng.normal(size=(k, d))[rng.integers(k, size=n)] + noise


def _unequal(rng, n, d, k):
    return 3 * rng.normal(size=(k, d))[np.minimum(rng.geometric(0.7, n) - 1, k - 1)] + rng.normal(size=(n, d))


def _needles(rng, n, d, k):
    group = rng.integers(k, size=n)
    along = rng.normal(size=(k, d))[group] * rng.normal(size=(n, 1))
    return rng.normal(size=(k, d))[group] + 3 * along + 1e-3 * rng.normal(size=(n, d))


KINDS = {
    "blobs": lambda rng, n, d, k: _around(rng, n, d, k, rng.normal(size=(n, d))),
    "uniform": lambda rng, n, d, k: rng.random((n, d)),
    "shells": lambda rng, n, d, k: _around(rng, n, d, k, unit_rows(rng.normal(size=(n, d))), 0.3),
    "needles": _needles,
    "heavy tails": lambda rng, n, d, k: _around(rng, n, d, k, rng.standard_cauchy((n, 1)) * rng.normal(size=(n, d))),
    "repeated": lambda rng, n, d, k: _around(rng, n, d, 3 * k + 2, 0),
    "nearly repeated": lambda rng, n, d, k: _around(rng, n, d, 3 * k, 1e-3 * rng.normal(size=(n, d))),
    "tight and far": lambda rng, n, d, k: _around(rng, n, d, max(k // 3, 2), rng.normal(size=(n, d)), 1e4),
    "offset": lambda rng, n, d, k: 1e5 + _around(rng, n, d, k, rng.normal(size=(n, d))),
    "tiny": lambda rng, n, d, k: 1e-9 * _around(rng, n, d, k, rng.normal(size=(n, d))),
    "huge": lambda rng, n, d, k: 1e9 * _around(rng, n, d, k, rng.normal(size=(n, d))),
    "unequal": _unequal,
    "grid": lambda rng, n, d, k: 0.1 * rng.integers(1, 12, (n, d)),
}


def make(kind, n, d, k, dtype="float32", seed=0):
    """Rows, and the labels of the nearest among k of them."""
    rng = np.random.default_rng(seed)
    X = KINDS[kind](rng, n, d, k).astype(dtype)
    return X, squares_to(X, X[rng.choice(n, k, replace=False)]).argmin(axis=1)
