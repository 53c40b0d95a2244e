"""A pass over Parquet files, against what pyarrow needs to read the same column: `python -m benchmarks.files`."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import xclust
from xclust._data.sources import open_source

from .data import embeddings

LAYOUTS = [(1, 120_000), (1, 1000), (4, 30_000), (60, 2000)]  # files, and the rows in a row group


def one_pass(files) -> int:
    return open_source(files).arrays.reduce(len)


def main() -> None:
    rows = np.tile(embeddings(60_000), (2, 1))
    print("files  rows a group  pyarrow  a pass  predict, k=64   (seconds, the best of 3)")
    for n_files, group_rows in LAYOUTS:
        with tempfile.TemporaryDirectory() as folder:
            for number, part in enumerate(np.split(rows, n_files)):
                vectors = pa.FixedSizeListArray.from_arrays(part.ravel(), part.shape[1]).cast(pa.list_(pa.float32()))
                pq.write_table(pa.table({"embedding": vectors}), Path(folder, f"{number}.parquet"), group_rows)
            files = xclust.stream(folder)
            calls = [
                partial(pq.read_table, folder, columns=["embedding"]),
                partial(one_pass, files),
                partial(xclust.KMeans.from_centers(rows[:64]).predict, files),
            ]
            times = [min(timeit.repeat(call, number=1, repeat=3)) for call in calls]
        print(f"{n_files:5} {group_rows:13} {times[0]:8.3f} {times[1]:7.3f} {times[2]:8.3f}")


if __name__ == "__main__":
    main()
