"""Choosing the number of clusters."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any

from xclust._arrays.libraries import in_memory, is_array, to_host
from xclust._data.arguments import check_choice, check_count, check_random_state
from xclust._data.labels import read_labels
from xclust._data.metrics import check_metric
from xclust._data.ranks.calls import collective, group_of, is_sharded
from xclust._data.subsets import as_square
from xclust._data.validation import column_names
from xclust._runtime.progress import progress_bar, steps
from xclust.evaluation._evaluator import Evaluator, Labeling
from xclust.evaluation._pipelines import last_step, transformers
from xclust.evaluation._requests import Indices, Request, read_requests
from xclust.indices.registry import INDICES
from xclust.kmeans.estimator import KMeans
from xclust.results import Comparison, Report, Selection
from xclust.selection._categories import Unrelated, find_unrelated
from xclust.selection._drawing import Sample
from xclust.selection._estimators import Candidates, fit_labels
from xclust.selection._notes import notes_on, on_categories, on_strays
from xclust.selection._rule import Sweep, Verdict
from xclust.selection._structure import Structure

# These drift one way as clusters are added, whatever the groups, so they can only compare labelings with the same k.
_WITHOUT_OPINION = ("wcss", "connectivity", "mcclain_rao")
_MOST_REPEATS = 10_000  # among ks, after which an iterator is taken to be endless


@collective
def select_k(
    X: Any,
    ks: Iterable[int],
    *,
    criterion: str = "auto",
    estimator: Any = None,
    indices: Indices = None,
    metric: str = "euclidean",
    labels_true: Any = None,
    sample_weight: Any = None,
    random_state: Any = None,
) -> Selection:
    """Cluster X for each k, score every result, and choose one.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    ks : iterable of int
        The numbers of clusters to try. Include 1 to allow the answer that there are no groups.
    criterion : str
        The name of an index or of one of `indices`, to take its choice. ``"auto"`` takes the largest k at which the
        rows thin out between all neighbouring clusters; an index's choice if groups overlap, or the median one if
        there are none; and 1 for a single cloud. Columns of categories that are unrelated to the others do not
        multiply the count. That rule may improve between releases.
    estimator : optional
        An estimator with `n_clusters` and `fit_predict`, a Pipeline that ends in one, or a function from k to any
        estimator with `fit_predict`. It is copied, and is itself left as it is. A Pipeline is scored on the rows that
        its last step sees. The default is `KMeans`, with the `metric` if that is "cosine" or "correlation".
    indices, metric
        As in `evaluate`.
    labels_true : array of shape (n_samples,), optional
        Adds external indices to the scores. They have no say in the answer unless `criterion` names one.
    sample_weight : array of shape (n_samples,), optional
        How many times each row counts, in the fits, the indices and the rule.
    random_state : None, int or NumPy generator
        Also seeds an estimator, or a sampled silhouette, whose own `random_state` is None.

    Returns
    -------
    Selection
        Its `notes` are empty if the answer can be trusted, and otherwise say why not and what to do.

    Examples
    --------
    >>> import numpy as np, xclust
    >>> X = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0, 0], [9, 0], [0, 9]], 100, axis=0)
    >>> selection = xclust.select_k(X, range(1, 7), random_state=0)
    >>> selection.best_k, selection.choices["silhouette"], selection.model.cluster_centers_.shape
    (3, 3, (3, 2))
    >>> xclust.select_k(X[:100], range(1, 7), random_state=0).best_k
    1
    """
    metric = check_metric(metric)
    if is_sharded(X):
        random_state = group_of(X).seed(random_state)
    rng = check_random_state(random_state)
    seed = int(random_state if isinstance(random_state, Integral) else rng.integers(2**32))
    requests = _requests(indices, criterion, metric, labels_true is not None, sample_weight, seed, is_sharded(X))
    truth = None if labels_true is None else read_labels(labels_true, "labels_true")
    X = as_square(X) if metric == "precomputed" and not is_sharded(X) else X
    candidates = Candidates(estimator, X, metric, sample_weight, seed)
    evaluator = Evaluator(X, requests, metric, truth, None, sample_weight)
    ks = _check_ks(ks, candidates, evaluator)

    reports: dict[int, Report] = {}
    models: dict[int, Any] = {}
    with progress_bar("select_k"):
        begin = steps(len(ks))
        # The largest k comes first, since the rule's sample must not miss even the smallest of its clusters.
        for number, k in enumerate(reversed(ks)):
            begin(number)
            models[k] = candidates.make(k)
            if (seen := candidates.prepare(models[k])) is not evaluator.X:
                evaluator = replace(evaluator, X=seen)
            report, labeling = _fit_and_score(last_step(models[k]), evaluator)
            reports = {k: report} | reports
            with labeling.layout.place.active():
                if number == 0:
                    sample = Sample.of(labeling.clustering, rng)
                    sweep = Sweep(Structure(sample.points, k, rng), ks)
                    unrelated = find_unrelated(sample, column_names(evaluator.X), ks, rng)
                sweep.add(k, sample.labels(labeling.clustering))
            scores = Comparison(reports)
            votes = {name: choice for name, choice in scores.choices.items() if _has_vote(requests[name])}
            if criterion == "auto":
                contenders = {*sweep.candidates, *votes.values(), unrelated.verdict.best_k if unrelated else None}
            else:
                contenders = {scores.choices.get(criterion)}
            models = {k: model for k, model in models.items() if k in contenders}
        best_k, notes = _decide(Verdict(sweep, votes), unrelated, scores, criterion)
    return Selection(best_k, models[best_k], scores, criterion, notes)


def _decide(
    verdict: Verdict, unrelated: Unrelated | None, scores: Comparison, criterion: str
) -> tuple[int, tuple[str, ...]]:
    """The answer, and the notes on it."""
    chosen = None if criterion == "auto" else scores.best(criterion)
    k = chosen or verdict.best_k
    notes = notes_on(verdict, k)
    if unrelated is not None and (notes or k != unrelated.verdict.best_k):
        if unrelated.overrules(verdict):
            return chosen or unrelated.verdict.best_k, (on_categories(unrelated, overrules=True),)
        notes = (" ".join([on_categories(unrelated, overrules=False), *notes]),)
    if not chosen and scores[k].barred:
        if k == verdict.finest and verdict.ks[0] == 1:
            return 1, (on_strays(k),)
        return verdict.vote, notes_on(verdict, verdict.vote)
    return k, notes


def _check_ks(ks: Any, candidates: Candidates, evaluator: Evaluator) -> list[int]:
    """The distinct ks in ascending order. They are read one by one, so that a vast or endless iterable fails early."""
    if not isinstance(ks, Iterable) or getattr(ks, "ndim", 1) == 0:
        raise TypeError(f"ks must hold the numbers of clusters to try, such as range(2, 11), got {ks!r}.")
    if isinstance(ks, range) and ks.step > 0:
        ks = reversed(ks)
    values = (check_count("Each of ks", k) for k in (to_host(in_memory(ks)) if is_array(ks) else ks))
    if (first := next(values, None)) is None:
        raise ValueError("ks is empty. Pass the numbers of clusters to try, such as range(2, 11).")

    X = evaluator.X
    if transformers(candidates.make(first)):  # then X need not be numbers
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    else:
        n_rows = evaluator.source.layout.n_rows
    distinct: set[int] = set()
    for count, k in enumerate(itertools.chain([first], values)):
        if k > n_rows:
            raise ValueError(f"ks includes {k}, but X has only {n_rows} rows.")
        if count - len(distinct) > _MOST_REPEATS:
            raise ValueError("ks keeps repeating its values. Give each once.")
        distinct.add(k)
    return sorted(distinct)


def _has_vote(request: Request) -> bool:
    return not request.entry.is_external and request.entry.name not in _WITHOUT_OPINION


def _requests(
    indices: Indices, criterion: str, metric: str, has_truth: bool, sample_weight: Any, seed: int, is_sharded: bool
) -> dict[str, Request]:
    """The indices asked for, and one more if the criterion needs it."""
    requests = read_requests(indices, metric, has_truth, sample_weight, is_sharded)
    check_choice("criterion", criterion, dict.fromkeys(["auto", *requests, *INDICES]))
    if criterion == "auto" and not any(map(_has_vote, requests.values())):
        criterion = "calinski_harabasz" if metric in INDICES["calinski_harabasz"].metrics else "silhouette"
    if criterion not in ("auto", *requests):
        requests |= read_requests([criterion], metric, has_truth, sample_weight, is_sharded)
    for request in requests.values():
        if "sample_size" in request.options and request.options.get("random_state") is None:
            request.options["random_state"] = seed
    return requests


def _fit_and_score(clusterer: Any, evaluator: Evaluator) -> tuple[Report, Labeling]:
    begin = steps(2)
    begin(0)
    takes_every_row = evaluator.metric != "precomputed" and evaluator.sample_weight is None
    if type(clusterer) is KMeans and takes_every_row:  # it can share the rows that are open
        rows = evaluator.rows(clusterer._settings().metric)
        with rows.layout.place.active():
            clusterer._fit_rows(evaluator.X, rows)
        labels = clusterer.labels_
    else:
        labels = fit_labels(clusterer, evaluator.X, evaluator.sample_weight)
    begin(1)
    labeling = evaluator.labeling(labels)
    return labeling.report(), labeling
