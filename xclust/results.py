"""What `evaluate`, `compare` and `select_k` return. Apart from a selection's model, they hold only builtins.

Pickles hold the fields by name, and those of a `Cluster` by position. So a new field comes last, and has a default.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from xclust._data.arguments import check_choice
from xclust._runtime.display import Record, Tabular
from xclust._runtime.errors import UndefinedIndexError

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

COLUMNS = ("labeling", "k", "n_clusters", "noise_share")  # that tables have besides those of the indices
_MOST_CAUSES = 5  # printed below a comparison


@dataclass(frozen=True, eq=False, repr=False)
class _Table(Tabular, Mapping[_Key, _Value]):
    _items: dict[_Key, _Value]

    def __getitem__(self, key: _Key) -> _Value:
        return self._items[key]

    def __iter__(self) -> Iterator[_Key]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class Cluster(NamedTuple):
    """One cluster of a `Report`. What was not computed is None.

    Attributes
    ----------
    size : int
        Its number of rows, or with `sample_weight` their total weight, which is a float if any weight has a fraction.
    scatter : float
        The mean distance from a row to the centroid: squared under "sqeuclidean", and between unit rows under "cosine".
    nearest : label
        The cluster with the nearest centroid. Under "manhattan" and "precomputed" there are no centroids, and so
        neither this nor the scatter.
    silhouette : float
        The mean over its rows, if the report has an exact silhouette.
    majority : label
        With `labels_true`, the commonest class among its rows of known class: the first in a tie.
    purity : float
        That class's share of those rows.
    """

    size: float
    scatter: float | None = None
    nearest: Any = None
    silhouette: float | None = None
    majority: Any = None
    purity: float | None = None


class Clusters(_Table[Any, Cluster]):
    """A read-only mapping from each label value to its `Cluster`."""

    def _records(self) -> list[Record]:
        known = [field for field in Cluster._fields if any(getattr(c, field) is not None for c in self.values())]
        return [
            {"label": label} | {field: getattr(cluster, field) for field in known} for label, cluster in self.items()
        ]


@dataclass(frozen=True, eq=False, repr=False)
class Report(_Table[str, float]):
    """The indices of one labeling: a read-only mapping from name to value. Made by `evaluate`.

    Attributes
    ----------
    directions : dict
        For each name, whether ``"higher"`` or ``"lower"`` is better.
    causes : dict
        For each name whose value is NaN, why the index is undefined.
    clusters : Clusters
        For each label value, the cluster's `size`, `scatter`, `nearest` cluster, mean `silhouette`, `majority` class
        and `purity`.
    noise_share : float
        The share of rows, or of their weight, with the `noise_label`.
    counts_noise : bool
        Whether any of the indices counts those rows, as DISCO and the external ones do.
    barred : tuple of str
        If the labeling only splits stray rows off one big cluster, the internal indices, which that flatters. It does
        not win by them against a labeling with real clusters.
    """

    directions: dict[str, str]
    causes: dict[str, str]
    clusters: Clusters
    noise_share: float
    counts_noise: bool = False
    barred: tuple[str, ...] = ()

    def _records(self) -> list[Record]:
        return [record | {"cause": self.causes.get(record["index"])} for record in self._shown()]

    def _shown(self) -> list[Record]:
        return [{"index": name, "value": value, "better": self.directions[name]} for name, value in self.items()]

    def _notes(self) -> list[str]:
        fate = (
            "which DISCO and the external indices count and the others leave out"
            if self.counts_noise
            else "and left out"
        )
        noise = [f"{100 * self.noise_share:.3g}% of the rows are noise, {fate}."] if self.noise_share else []
        strays = ["The labeling only splits stray rows off one big cluster, which flatters internal indices."]
        return [*noise, *(strays if self.barred else []), *(f"{name}: {cause}" for name, cause in self.causes.items())]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(_Table[Any, Report]):
    """The indices of several labelings: a read-only mapping from name or position to `Report`. Made by `compare`.

    Attributes
    ----------
    has_same_rows : bool
        False if the labelings leave out different rows as noise. Most internal indices then favour the one that
        leaves out the hardest rows.
    fair_indices : tuple of str
        The indices that count the noise, and so compare such labelings fairly.
    """

    has_same_rows: bool = True
    fair_indices: tuple[str, ...] = ()

    @property
    def directions(self) -> dict[str, str]:
        """For each index's name, whether ``"higher"`` or ``"lower"`` is better."""
        return next(iter(self.values())).directions

    @property
    def choices(self) -> dict[str, Any]:
        """For each index that is defined anywhere, its `best` labeling."""
        return {name: self.best(name) for name in self.directions if self._defined(name)}

    def best(self, index: str) -> Any:
        """The key of the labeling that an index prefers: the first in a tie, and never one where it is undefined.

        A labeling that only splits stray rows off one big cluster is passed over, if another has real clusters.
        """
        values = self._defined(check_choice("index", index, self.directions))
        for key in self._passed_over(index):
            del values[key]
        if not values:
            cause = next(iter(self.values())).causes[index]
            raise UndefinedIndexError(f"No labeling has a value for {index!r}. {cause}")
        return (max if self.directions[index] == "higher" else min)(values, key=values.__getitem__)

    def _defined(self, index: str) -> dict[Any, float]:
        return {key: report[index] for key, report in self.items() if not math.isnan(report[index])}

    def _passed_over(self, index: str) -> list[Any]:
        reports = {key: self[key] for key in self._defined(index)}
        has_rival = any(index not in report.barred and len(report.clusters) > 1 for report in reports.values())
        return [key for key, report in reports.items() if has_rival and index in report.barred]

    def _records(self) -> list[Record]:
        return self._table(shows_largest=False)

    def _shown(self) -> list[Record]:
        return self._table(shows_largest=True)

    def _table(self, shows_largest: bool) -> list[Record]:
        has_noise = any(report.noise_share for report in self.values())
        return [
            {"labeling": key, "n_clusters": len(report.clusters)}
            | ({"largest_share": _largest_share(report)} if shows_largest else {})
            | ({"noise_share": report.noise_share} if has_noise else {})
            | dict(report)
            for key, report in self.items()
        ]

    def _notes(self) -> list[str]:
        causes = [f"{key}, {name}: {cause}" for key, report in self.items() for name, cause in report.causes.items()]
        if len(causes) > _MOST_CAUSES:
            causes = [*causes[:_MOST_CAUSES], f"The reports' causes explain {len(causes) - _MOST_CAUSES} more NaN."]
        return [*self._on_noise(), *self._on_strays(), *causes]

    def _on_noise(self) -> list[str]:
        if self.has_same_rows:
            return []
        if self.fair_indices:
            names = ", ".join(self.fair_indices)
            return [f"The labelings leave out different rows, so only {names} can compare them fairly."]
        return ["The labelings leave out different rows. An index that ignores noise favours the one that drops most."]

    def _on_strays(self, prefix: str = "") -> list[str]:
        passed_over = {key for index in self.directions for key in self._passed_over(index)}
        keys = ", ".join(str(key) for key in self if key in passed_over)
        return [f"Passed over, for only splitting stray rows off one big cluster: {prefix}{keys}."] if keys else []


def _largest_share(report: Report) -> float:
    """The largest cluster's share of all rows, noise included."""
    sizes = [cluster.size for cluster in report.clusters.values()]
    return (1 - report.noise_share) * max(sizes) / sum(sizes) if sizes else 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Tabular):
    """The outcome of `select_k`.

    Attributes
    ----------
    best_k : int
    model : estimator
        Fitted at `best_k`.
    scores : Comparison
        The report for each k, in ascending order.
    criterion : str
        ``"auto"``, or the name of the index that decided.
    notes : tuple of str
        Why `best_k` is in doubt or differs from the indices' choice. Empty if the answer can be trusted.
    """

    best_k: int
    model: Any
    scores: Comparison
    criterion: str
    notes: tuple[str, ...]

    @property
    def choices(self) -> dict[str, int]:
        """For each index that is defined at any k, the k that it prefers."""
        return self.scores.choices

    def _records(self) -> list[Record]:
        return [{"k": k, **report} for k, report in self.scores.items()]

    def _notes(self) -> list[str]:
        answer = f"best_k = {self.best_k}, by the criterion {self.criterion!r}."
        return [answer, *self.notes, *self.scores._on_strays("k = ")]
