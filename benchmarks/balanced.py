"""`BalancedKMeans` on awkward rows: ``python -m benchmarks.balanced``.

The first table has its time over that on Gaussian rows of the same shape. The second has its worst seed's inertia over
that of k-means-constrained with its default ten starts, where `size_max` binds on rows with many zeros.
"""

import argparse
import time
from functools import partial

import numpy as np

import xclust

KINDS = {
    "Gaussian": lambda normal, uniform: normal,
    "binary": lambda normal, uniform: 1.0 * (normal > 0),
    "log-normal": lambda normal, uniform: np.exp(normal),
    "70% of cells zero": lambda normal, uniform: np.exp(normal) * (uniform < 0.3),
    "85% of cells zero": lambda normal, uniform: np.abs(normal) * (uniform < 0.15),
    "60% of rows zero": lambda normal, uniform: np.exp(normal) * (uniform[:, :1] < 0.4),
}


def make(kind: str, n_rows: int, n_columns: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return KINDS[kind](rng.normal(size=(n_rows, n_columns)), rng.random((n_rows, n_columns)))


def seconds(X: np.ndarray, seed: int) -> float:
    start = time.perf_counter()
    xclust.BalancedKMeans(60, random_state=seed).fit(X)
    return time.perf_counter() - start


def cliffs(seeds: range) -> None:
    print("| 24,000 rows, k=60 | Gaussian | binary | log-normal |\n|---|---|---|---|")
    for n_columns in range(2, 8):
        tables = [make(kind, 24_000, n_columns) for kind in list(KINDS)[:3]]
        usual, binary, tailed = (np.median(list(map(partial(seconds, X), seeds))) for X in tables)
        print(f"| {n_columns} columns | {usual:.2f} s | {binary / usual:.1f} | {tailed / usual:.1f} |", flush=True)


def crowds(seeds: range) -> None:
    from k_means_constrained import KMeansConstrained

    kinds = list(KINDS)[3:]
    print(f"| 2,000 rows | {' | '.join(kinds)} |\n|---|---|---|---|")
    for n_columns, k, size_max in (3, 12, 250), (5, 20, 120), (2, 30, 133):
        ratios = []
        for X in (make(kind, 2000, n_columns) for kind in kinds):
            worst = max(xclust.BalancedKMeans(k, size_max=size_max, random_state=s).fit(X).inertia_ for s in seeds)
            ratios.append(f"{worst / KMeansConstrained(k, size_max=size_max, random_state=0).fit(X).inertia_:.3f}")
        print(f"| {n_columns} columns, k={k}, `size_max={size_max}` | {' | '.join(ratios)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["cliffs", "crowds"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for table in cliffs, crowds:
        if arguments.only in (None, table.__name__):
            table(range(arguments.seeds))


if __name__ == "__main__":
    main()
