"""The rule behind ``criterion="auto"``."""

import statistics
from dataclasses import dataclass, field

import numpy as np

from xclust.selection._points import FEWEST_POINTS
from xclust.selection._structure import Structure
from xclust.selection._valleys import FAINT, SURE, Separation, separation

_SMALL = 0.05  # a share of the rows. K-Means would rather halve a large group than give such a one its own cluster.
_NEARLY_ALL = 0.8  # the share of its clusters that must be apart for one index to overrule the others


@dataclass(eq=False)
class Sweep:
    """The estimator's clusters on the sampled points and the valleys between them, gathered k by k."""

    structure: Structure
    ks: list[int]
    labels: dict[int, np.ndarray] = field(default_factory=dict)
    found: dict[int, Separation] = field(default_factory=dict)

    def add(self, k: int, labels: np.ndarray) -> None:
        self.labels[k] = np.unique(labels, return_inverse=True)[1]
        self.found[k] = separation(self.structure.points, labels)

    @property
    def all_apart(self) -> list[int]:
        """For each number of groups, the smallest k that has them all apart: from the most, down to a sure one."""
        first_with = {found.n_groups: k for k, found in sorted(self.found.items(), reverse=True) if found.is_complete}
        ks = []
        for _, k in sorted(first_with.items(), reverse=True):
            ks.append(k)
            if self.found[k].evidence >= SURE:
                break
        return ks

    @property
    def first_to_isolate(self) -> int | None:
        """The smallest k that parts the lasting groups with few clusters to spare, where one of them is small."""
        weights = self.structure.points.weights
        for k, found in sorted(self.found.items()):
            parts_them = found.is_mostly_complete and found.n_groups == self.structure.n_lasting_groups
            if parts_them and np.bincount(self.labels[k], weights).min() < _SMALL * weights.sum():
                return k
        return None

    @property
    def candidates(self) -> set[int | None]:
        """The ks so far that may yet be the answer, besides the indices' choices."""
        return {self.ks[0], self.structure.n_groups, self.first_to_isolate, *self.all_apart}


class Verdict:
    """The most clusters that valleys all part, unless an index sees more groups that overlap.

    Attributes
    ----------
    vote : the median of the indices' choices
    finest : the k with the most clusters that are all apart, or 1
    isolating : failing that, the first k to part a small group from the rest, if any
    overlapping : the largest of the indices' choices that shows more groups than `finest`, if any
    """

    def __init__(self, sweep: Sweep, votes: dict[str, int]) -> None:
        """`votes` has the k that each index prefers."""
        self.sweep = sweep
        self.structure = sweep.structure
        self.ks = sweep.ks
        self.votes = votes
        self.vote = statistics.median_low(votes.values() or self.ks[:1])
        self.can_judge = len(self.structure.points) >= FEWEST_POINTS
        self.finest = next((k for k in sweep.all_apart if not self._may_be_chance(k)), 1)
        self.isolating = None if self.finest > 1 else sweep.first_to_isolate
        self.overlapping = max((k for k in votes.values() if self.shows_more(k)), default=None)

    @property
    def best_k(self) -> int:
        if self.isolating:
            return self.isolating
        if self.overlapping:
            return self.overlapping
        if self.finest > 1:
            return self.finest
        if self.is_cloud:
            return 1 if self.ks[0] == 1 else self.vote
        n = self.structure.n_groups
        return n if n > 1 and n in self.ks and self.structure.is_thin else self.vote

    @property
    def has_groups(self) -> bool:
        """Whether valleys part the rows at all, be it into shapes or into more groups than the range reaches."""
        return bool(self.finest > 1 or self.isolating or self.overlapping or self.structure.n_groups > 1)

    @property
    def is_cloud(self) -> bool:
        if not self.can_judge:
            return len(self.structure.points) == 1
        has_valleys = self.finest > 1 or self.overlapping or self.structure.n_lasting_groups > 1
        return not has_valleys and self.structure.is_cloud

    def shows_more(self, k: int) -> bool:
        """Whether k clusters show more groups than the finest that are all apart, though some of them overlap."""
        found = self.sweep.found[k]
        n_apart = self.sweep.found[self.finest].n_groups if self.finest > 1 else 1
        is_peak = k < self.ks[-1]  # rather than an index that runs into the end of the range
        is_all_faint = found.evidence >= FAINT and found.n_clusters > n_apart
        if is_peak and is_all_faint and found.n_clusters > 2:  # one faint valley alone is too often chance
            return True
        # Where no valley is deep, the agreement of the indices makes up for weak ones.
        n_for = list(self.votes.values()).count(k)
        is_backed = is_peak and n_for > max(1, len(self.votes) / 2) and self.finest == self.structure.n_groups == 1
        if is_backed and n_for == len(self.votes) and (is_all_faint or found.n_groups > 1):
            return True
        if self.finest == 1 and self.structure.is_cloud:
            return is_backed and found.n_groups > 1
        if k == self.vote:
            return found.is_mostly_complete and found.n_groups > n_apart
        return is_peak and found.n_groups > max(n_apart, self.vote, _NEARLY_ALL * k)

    def _may_be_chance(self, k: int) -> bool:
        """A small group or cloud that is split in two now and then shows a valley, but no index asks for that."""
        is_weak = k not in self.votes.values() and self.sweep.found[k].evidence < SURE
        return is_weak and (k > self.vote or self.structure.is_cloud)
