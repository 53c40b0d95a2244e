"""What release 0.2.0 pickled opens whole. The file must never be written again."""

import pickle

import numpy as np
import pytest

import xclust
from tests.published import DATA


@pytest.fixture
def stored():
    """The models saw the rows 0, 2, 10 and 12; the reports three runs of three rows, from 0, 10 and 30."""
    return pickle.loads((DATA / "format_2.pickle").read_bytes())


def test_kmeans(stored):
    model = stored["kmeans"]
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[1], [11]], 4)
    assert model.feature_names_in_.tolist() == ["a"]
    assert model.history_[0].labels.tolist() == stored["step"].labels.tolist() == [0, 0, 1, 1]
    assert model.fit([[0], [4], [10]]).inertia_ == 8


def test_a_mini_batch_model_goes_on_learning(stored):
    assert stored["minibatch"].partial_fit([[4], [14]]).cluster_centers_.tolist() == [[2], [12]]


def test_batched(stored):
    model = stored["batched"]
    assert model.cluster_centers_.tolist() == [[[11], [1]], [[2], [22]]]
    assert model.predict(np.array([[[7.0]], [[7.0]]])).tolist() == [[0], [0]]


def test_balanced(stored):
    model = stored["balanced"]
    assert (model.cluster_centers_.tolist(), model.labels_.tolist()) == ([[1], [8]], [0, 0, 1, 1])
    assert model.fit([[0], [1], [2], [12]]).inertia_ == pytest.approx(50.5)


@pytest.mark.parametrize("name", ["kmeans", "minibatch", "batched", "balanced"])
def test_a_model_has_every_parameter_of_today(stored, name):
    assert stored[name].get_params().keys() == type(stored[name])().get_params().keys()


def test_neighbors(stored):
    assert isinstance(stored["neighbors"], xclust.Neighbors)
    assert stored["neighbors"].distances.tolist() == [[3, 7]]


def test_estimate(stored):
    assert isinstance(stored["estimate"], xclust.Estimate)
    assert stored["estimate"].value == pytest.approx(79 / 99)


def test_report(stored):
    report = stored["report"]
    assert (report["calinski_harabasz"], report["adjusted_rand"]) == pytest.approx((700, 1))
    assert report.clusters[2].size == 3
    assert "700.0" in str(report)


def test_comparison(stored):
    assert stored["comparison"].best("silhouette") == "three"
    assert "56.09" in str(stored["comparison"])


def test_selection(stored):
    assert stored["selection"].best_k == 3
    assert "best_k = 3" in str(stored["selection"])


def test_stability(stored):
    assert stored["stability"].clusters == {0: 1, 1: 1, 2: 1}
    assert "3 of 3 clusters are stable" in str(stored["stability"])


def test_scorer(stored):
    assert stored["scorer"](stored["minibatch"], [[0], [2], [10], [12]]) == pytest.approx(79 / 99)
