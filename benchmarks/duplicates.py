"""The share of near-duplicates that comparing rows within clusters finds: ``python -m benchmarks.duplicates``.

A near-duplicate is a row whose cosine to an earlier one exceeds a bar. The truth comes from all pairs.
"""

import numpy as np

import xclust

from .data import embeddings

BARS = (0.9, 0.95, 0.99)
TILE_ROWS = 2000


def close_pairs(units: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The later row, the earlier row and the cosine of every pair above the lowest bar."""
    found = []
    for start in range(0, len(units), TILE_ROWS):
        cosines = units[start : start + TILE_ROWS] @ units[: start + TILE_ROWS].T
        later, earlier = np.nonzero(cosines > min(BARS))
        is_earlier = earlier < later + start
        found.append((later[is_earlier] + start, earlier[is_earlier], cosines[later, earlier][is_earlier]))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def main() -> None:
    X = embeddings(60_000)
    later, earlier, cosines = close_pairs(X / np.linalg.norm(X, axis=1, keepdims=True))
    print(f"| k | clusters for each row | {' | '.join(f'cosine {bar}' for bar in BARS)} |\n|---|---|---|---|---|")
    for k in 200, 2000:
        nearest = xclust.KMeans(k, metric="cosine", random_state=0).fit(X).nearest(X, 2).labels
        for count in 1, 2:
            meet = (nearest[later, :count, None] == nearest[earlier, None, :count]).any(axis=(1, 2))
            shares = [len(set(later[meet & (cosines > bar)])) / len(set(later[cosines > bar])) for bar in BARS]
            print(f"| {k:,} | {count} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
