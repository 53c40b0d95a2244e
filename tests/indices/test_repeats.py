"""Repeated rows are measured once, with the same results."""

import numpy as np
import pytest

import xclust
from tests import reference
from tests.datasets import make
from xclust._engines.portable import PortableEngine

pytestmark = pytest.mark.usefixtures("no_shortcuts")


def check(backend, X, labels):
    labels[::50] = 1  # equal rows in different clusters
    values = backend.host(xclust.silhouette_samples(backend.array(X), labels))
    np.testing.assert_allclose(values, reference.silhouettes(X, labels), atol=1e-5)
    value = xclust.dunn_score(backend.array(X), labels, between="complete")
    assert value == pytest.approx(reference.dunn(X, labels, "complete"), rel=1e-5)


@pytest.mark.parametrize("k", [2, 6])
@pytest.mark.parametrize("kind", ["grid", "repeated"])
def test_repeats_change_nothing_but_the_work(backend, monkeypatch, kind, k):
    X, labels = make(kind, 900, 2, k, seed=1)
    check(backend, X, labels)
    measured, measure = [], PortableEngine.reduce_distances
    counting = staticmethod(lambda *args: measured.append(args[1].counts.sum() if args[1] else 0) or measure(*args))
    monkeypatch.setattr(PortableEngine, "reduce_distances", counting)
    with xclust.config_context(fused_kernels=False):
        xclust.silhouette_samples(backend.array(X), labels)
    assert 0 < sum(measured) <= k * len(np.unique(X, axis=0))


def test_rows_that_a_sentinel_makes_look_equal_are_told_apart(backend):
    X, labels = make("grid", 900, 3, 3)
    X[:, 2] = 1e12 * (labels == 0)  # drowns the keys by which equal rows are found
    check(backend, X, labels)
