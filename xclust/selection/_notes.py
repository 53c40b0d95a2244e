"""Why a choice of k is in doubt, and what to do about it."""

import numpy as np

from xclust.selection._categories import Unrelated
from xclust.selection._rule import Sweep, Verdict

_CLOSE = 1.5  # times the groups: an index that asks for more only cuts them up
_FEW = 3  # unless that is within so many more
_FULL = 1.5  # times the rows of the median cluster: midway between one group and two
_OBLONG = 1.5  # the ratio of the two largest variances in a pair of round groups, 1.4 deviations apart


def notes_on(verdict: Verdict, k: int) -> tuple[str, ...]:
    """Only the gravest reason is given, so that none contradicts another."""
    note = _on_the_range(verdict) or _on_the_groups(verdict, k) or _on_the_indices(verdict, k)
    return (note,) if note else ()


def on_categories(unrelated: Unrelated, overrules: bool) -> str:
    """Names the columns of categories, which were either left out of the count or are all that it rests on."""
    names = ", ".join(map(repr, unrelated.names))
    if len(unrelated.names) == 1:
        columns = f"X's column {names} has only a few values, which are unrelated to the other columns."
    else:
        columns = f"X's columns {names} have only a few values, which are unrelated to the other columns."
    if not overrules:
        return f"{columns} The clusters follow those values, and the other columns show no groups."
    verdict = unrelated.verdict
    remedy = (
        f"{columns} The gaps between those values were not counted, and the other columns give k = {verdict.best_k}. "
        "Fit to the other columns alone, so that those values do not pull the clusters."
    )
    return " ".join([remedy, *notes_on(verdict, verdict.best_k)])


def on_strays(k: int) -> str:
    return f"The rows hold one group and a few stray rows, which k = {k} splits off. Sweep again without them."


def _on_the_range(verdict: Verdict) -> str | None:
    """Whether no k that was offered can be right."""
    if verdict.is_cloud:
        return "Found no structure: the rows form a single cloud, and any clusters are arbitrary cuts through it."
    if not verdict.can_judge:
        return "There are too few distinct rows to tell groups from chance, so only the indices were asked."
    structure = verdict.structure
    smallest = verdict.ks[0]
    largest = verdict.ks[-1]
    n = structure.n_compact_groups
    if n > largest:
        return f"The rows hold about {n} groups or more, beyond the range. Try larger k, up to about {2 * n}."
    if n > 1 and max(n, structure.n_groups) < smallest and verdict.finest == 1:
        return f"The rows hold about {n} groups, fewer than the range starts with. Try smaller k."
    return None


def _on_the_groups(verdict: Verdict, k: int) -> str | None:
    """Whether the k clusters are other than the rows' groups."""
    sweep = verdict.sweep
    structure = verdict.structure
    found = sweep.found[k]
    n = structure.n_groups
    is_mixed = structure.are_mixed(sweep.labels[k]) or (
        structure.n_compact_groups > _CLOSE * k and not structure.is_thin
    )
    if verdict.finest not in (1, k) and not verdict.shows_more(k):
        return f"Consider k = {verdict.finest}, the most clusters with the rows thinning out between them all."
    if found.is_complete and not is_mixed:
        strays = f"There are {found.n_groups} groups. The other clusters hold only a few stray rows."
        return strays if found.n_groups < k else None
    if k == verdict.isolating and not is_mixed:
        return (
            f"There are {found.n_groups} groups, but a small one gets its own cluster only at k = {k}, where a large "
            "one is cut up. Join those parts, or fit a mixture."
        )
    if n > 1 and n not in verdict.ks and (structure.is_thin or n == structure.n_compact_groups):
        return f"The rows hold about {n} groups, a number that was not tried. Add it and its neighbours to ks."
    if verdict.shows_more(k) and not is_mixed:
        return (
            f"The rows do not thin out clearly between all of the {k} clusters, so the count rests on the indices. "
            "Either groups overlap, or a large one is cut up. See which clusters hold with xclust.stability."
        )
    if structure.has_shapes:
        return (
            f"The rows form {f'about {n} groups' if n > 1 else 'strands or patches'} whose shape the estimator "
            "cuts through. Standardise the columns if their units differ. Otherwise use HDBSCAN or spectral "
            "clustering, and choose among the results with xclust.compare and the index 'disco'."
        )
    if found.is_complete:
        return (
            f"These {k} clusters are apart, but hold further groups that the estimator does not part cleanly. "
            "Cluster each on its own, or choose k by the purpose of the clusters."
        )
    return (
        f"The rows form a continuum{f', with about {n} parts that stand out' if n > 1 else ''}, as most embeddings "
        "do. Choose k by the purpose of the clusters, and see which of them hold with xclust.stability."
    )


def _on_the_indices(verdict: Verdict, k: int) -> str | None:
    """Whether the indices ask for other than k clusters that are all apart, or one of those may hide more groups."""
    others = _other_choices(verdict, k)
    sign = _sign_of_merging(verdict, k)
    if verdict.vote < k:
        note = f"The rows thin out between the {k} clusters, some of which the indices lump together: {others}."
        return f"{note} One cluster may still hold groups that overlap." if sign else note
    if verdict.vote > k:
        return (
            f"The rows thin out between the {k} clusters. Further ones cut through dense parts, of one group or of "
            f"groups that overlap heavily, though {others}."
        )
    return f"These {k} clusters are apart, but one may hold groups that overlap: {sign}." if sign else None


def _sign_of_merging(verdict: Verdict, k: int) -> str | None:
    """What suggests that one of k clusters, which are all apart, holds groups too close for a valley."""
    if any(k < choice <= max(_CLOSE * k, k + _FEW) for choice in verdict.votes.values()):
        return _other_choices(verdict, k)
    if _has_full_oblong_cluster(verdict.sweep, k):
        return "it has many more rows than most, and is oblong"
    return None


def _has_full_oblong_cluster(sweep: Sweep, k: int) -> bool:
    points = sweep.structure.points
    labels = sweep.labels[k]
    if points.X.shape[1] == 1:
        return False
    sizes = np.bincount(labels, points.weights)
    for cluster in np.flatnonzero(sizes > _FULL * np.quantile(sizes, 0.5, method="lower")):
        is_member = labels == cluster
        covariance = np.cov(points.X[is_member], rowvar=False, bias=True, aweights=points.weights[is_member])
        second, largest = np.linalg.eigvalsh(covariance)[-2:]
        if largest > _OBLONG * second:
            return True
    return False


def _other_choices(verdict: Verdict, k: int) -> str:
    return ", ".join(f"{name} prefers {choice}" for name, choice in verdict.votes.items() if choice != k)
