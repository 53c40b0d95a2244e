"""Columns of categories that have nothing to do with the other columns.

A yes/no column puts a gap through every group, and so would double their number. The groups are counted without it.
"""

from typing import Any, NamedTuple

import numpy as np

from xclust._data.metrics import UNIT_METRICS
from xclust._runtime.config import config_context
from xclust.evaluation.reports import compare
from xclust.kmeans.estimator import KMeans
from xclust.selection._drawing import Sample
from xclust.selection._points import FEWEST_POINTS, N_NEIGHBORS, Points, nearest, rounding_steps, unit_length
from xclust.selection._rule import Sweep, Verdict
from xclust.selection._structure import Structure

_MOST_VALUES = 10  # in a column of categories
_PREDICTED = 0.1  # the share of a column's variance that the other columns explain, from which it is related to them
_CORRELATED = 5  # standard errors of a correlation, which chance does not reach even among a million pairs of columns


class Unrelated(NamedTuple):
    """Columns of unrelated categories, and the rule's verdict on the rows without them."""

    names: list[Any]
    verdict: Verdict

    def overrules(self, whole: Verdict) -> bool:
        """It does unless the categories are the only groups that the rows have."""
        return self.verdict.has_groups or whole.finest == 1


def find_unrelated(
    sample: Sample, names: np.ndarray | None, ks: list[int], rng: np.random.Generator
) -> Unrelated | None:
    """None if the rows have no such columns."""
    rows = sample.rows
    variables = _unrelated_variables(rows)
    if not variables:
        return None

    def without(left_out: list[list[int]]) -> Unrelated:
        columns = sorted(column for variable in left_out for column in variable)
        verdict = _verdict_on(np.delete(rows, columns, axis=1), sample.weights, sample.metric, ks, rng)
        return Unrelated(columns if names is None else names[columns].tolist(), verdict)

    found = without(variables)
    if found.verdict.has_groups or len(variables) == 1:
        return found
    # The groups may be the categories of the widest variable, which the others must not multiply either.
    *narrower, _ = sorted(variables, key=lambda variable: rows[:, variable].var(axis=0).sum())
    with_widest = without(narrower)
    return with_widest if with_widest.verdict.finest > 1 else found


def _unrelated_variables(rows: np.ndarray) -> list[list[int]]:
    """The columns of each variable that has a few values with gaps between them, and that no other one predicts."""
    n_values = 1 + np.count_nonzero(np.diff(np.sort(rows, axis=0), axis=0), axis=0)
    is_continuous = n_values > _MOST_VALUES
    if not is_continuous.any() or not np.any(~is_continuous & (n_values > 1)):
        return []
    rows = np.unique(rows, axis=0)  # or a row's copies would predict it
    few = np.flatnonzero(~is_continuous & (n_values > 1) & (rounding_steps(rows) == 0))
    if len(rows) < FEWEST_POINTS or not len(few):
        return []

    values = rows[:, few]
    others = rows[:, is_continuous]
    is_correlated = np.abs(np.atleast_2d(np.corrcoef(values, rowvar=False))) > _CORRELATED / np.sqrt(len(rows))
    others = (others - others.mean(axis=0)) / others.std(axis=0)
    neighbors = nearest(others, others, N_NEIGHBORS + 1)[1]
    return [
        few[variable].tolist()
        for variable in _variables(values, n_values[few])
        if not np.delete(is_correlated[variable], variable, axis=1).any()
        and not _is_predicted(values[:, variable], neighbors)
    ]


def _variables(values: np.ndarray, n_values: np.ndarray) -> list[list[int]]:
    """The columns in sets. Adjacent yes/no columns that never say yes together are one variable, one-hot encoded."""
    is_yes = values > values.min(axis=0)
    variables = [[0]]
    for column in range(1, values.shape[1]):
        joined = [*variables[-1], column]
        if np.all(n_values[joined] == 2) and is_yes[:, joined].sum(axis=1).max() == 1:
            variables[-1] = joined
        else:
            variables.append([column])
    return variables


def _is_predicted(values: np.ndarray, neighbors: np.ndarray) -> bool:
    """Whether neighbouring rows share a category more often than any two do, by Goodman and Kruskal's tau."""
    _, categories, counts = np.unique(values, axis=0, return_inverse=True, return_counts=True)
    n = len(categories)
    is_other = neighbors != np.arange(n)[:, None]
    agreement = np.mean((categories[neighbors] == categories[:, None])[is_other])
    chance = counts @ (counts - 1) / (n * (n - 1))
    return bool((agreement - chance) / (1 - chance) > max(_PREDICTED, 1 / np.sqrt(n)))  # the latter is its noise


def _verdict_on(rows: np.ndarray, weights: np.ndarray, metric: str, ks: list[int], rng: np.random.Generator) -> Verdict:
    """The rule, with K-Means and the default indices on the sample alone."""
    center = None
    if metric in UNIT_METRICS:  # a row may have had its direction from the categories alone, and then stays at zero
        rows = unit_length(rows - rows.mean(axis=1, keepdims=True) if metric == "correlation" else rows)
        center = np.zeros(rows.shape[1])
    points = Points.of(rows, weights, center, ks[-1], rng)
    sweep = Sweep(Structure(points, ks[-1], rng), ks)
    with config_context(progress=False):
        for k in ks:
            model = KMeans(min(k, len(points)), random_state=rng)
            sweep.add(k, model.fit_predict(points.X, sample_weight=points.weights))
        return Verdict(sweep, compare(points.X, sweep.labels, sample_weight=np.ceil(points.weights)).choices)
