"""Data for the benchmarks: real rows, built once and cached, and generated ones."""

import os
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

CACHE = Path(os.environ.get("XCLUST_BENCH_CACHE", Path.home() / ".cache" / "xclust"))
MODEL = os.environ.get("XCLUST_BENCH_MODEL", "sentence-transformers/all-MiniLM-L6-v2")
NOISE = 0.005  # Added to each coordinate of a repeated row: a tenth of an embedding's length in all.
_LEAST_TOKENS = 15  # in a line, on average
_SHORTEST_TEXT = 40  # characters
_LONGEST_TEXT = 1000


def _distinct_lines() -> Iterator[str]:
    """Lines of the installed packages' source, from files taken in a shuffled order."""
    files = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    seen = set()
    for position in np.random.default_rng(0).permutation(len(files)):
        for line in files[position].read_text(encoding="utf-8", errors="ignore").splitlines():
            line = " ".join(line.split())
            if 20 <= len(line) <= 160 and line not in seen:
                seen.add(line)
                yield line


def _model() -> Any:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MODEL).float()
    model.max_seq_length = 32
    return model


def _embed(lines: list[str]) -> np.ndarray:
    import torch

    model = _model()
    on_gpu = model.device.type == "cuda"
    with torch.autocast("cuda", enabled=on_gpu):
        rows = model.encode(lines, batch_size=4096 if on_gpu else 128, convert_to_tensor=True)
    return rows.float().cpu().numpy()


def embeddings(n_samples: int) -> np.ndarray:
    """Sentence embeddings of distinct lines of text, float32, of shape (n_samples, 384)."""
    path = CACHE / f"minilm-{n_samples}.npy"
    if not path.exists():
        for other in sorted(CACHE.glob("minilm-*.npy"), key=lambda file: file.stat().st_size):
            if len(larger := np.load(other, mmap_mode="r")) >= n_samples:
                return np.array(larger[:n_samples])
        lines = list(islice(_distinct_lines(), n_samples))
        if len(lines) < n_samples:
            raise SystemExit(f"The installed packages hold {len(lines)} distinct lines, not {n_samples}.")
        CACHE.mkdir(parents=True, exist_ok=True)
        order = np.random.default_rng(0).permutation(n_samples)
        np.save(path, _embed([lines[i] for i in order]))
    return np.load(path)


def tokens(n_samples: int) -> np.ndarray:
    """The same model's states of single tokens, at unit length, float32, of shape (n_samples, 384)."""
    path = CACHE / f"minilm_tokens-{n_samples}.npy"
    if not path.exists():
        lines = list(islice(_distinct_lines(), n_samples // _LEAST_TOKENS))
        states = _model().encode(lines, batch_size=128, output_value="token_embeddings")
        rows = np.concatenate([line.float().cpu().numpy() for line in states])
        rows = rows[np.random.default_rng(0).choice(len(rows), n_samples, replace=False)]
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, rows / np.linalg.norm(rows, axis=1, keepdims=True))
    return np.load(path)


def _docstrings(package: Path) -> list[str]:
    texts = (file.read_text(encoding="utf-8", errors="ignore") for file in sorted(package.rglob("*.py")))
    found = (" ".join(text.split()) for source in texts for text in source.split('"""')[1::2])
    return list(dict.fromkeys(text[:_LONGEST_TEXT] for text in found if len(text) >= _SHORTEST_TEXT))


def texts(n_samples: int, n_classes: int = 20) -> tuple[Any, np.ndarray]:
    """TF-IDF of the docstrings of the installed packages that have most, as float64 CSR, and each row's package."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer

    path = CACHE / f"tfidf-{n_samples}-{n_classes}.npz"
    if not path.exists():
        folders = sorted(folder for folder in Path(sysconfig.get_path("purelib")).iterdir() if folder.is_dir())
        packages = sorted(map(_docstrings, folders), key=len, reverse=True)[:n_classes]
        every = [text for package in packages for text in package]
        if len(every) < n_samples:
            raise SystemExit(f"The installed packages hold {len(every)} distinct docstrings, not {n_samples}.")
        chosen = np.random.default_rng(0).choice(len(every), n_samples, replace=False)
        X = TfidfVectorizer(max_features=40_000, stop_words="english").fit_transform([every[i] for i in chosen])
        classes = np.repeat(np.arange(len(packages)), list(map(len, packages)))[chosen]
        CACHE.mkdir(parents=True, exist_ok=True)
        has_terms = np.diff(X.indptr) > 0
        np.save(path.with_suffix(".npy"), classes[has_terms])
        sparse.save_npz(path, X[has_terms], compressed=False)
    return sparse.load_npz(path), np.load(path.with_suffix(".npy"))


def pixels() -> np.ndarray:
    """The RGB pixels of a photograph that ships with scikit-learn, float32, of shape (273280, 3)."""
    from sklearn.datasets import load_sample_image

    return load_sample_image("china.jpg").reshape(-1, 3).astype(np.float32)


def group_centers(n_groups: int, n_features: int) -> np.ndarray:
    """Distinct points of a grid, with a step of 6 so that groups of unit variance barely touch."""
    side = int(np.ceil((2 * n_groups) ** (1 / n_features)))
    cells = np.random.default_rng(0).choice(side**n_features, n_groups, replace=False)
    return 6.0 * np.stack(np.unravel_index(cells, (side,) * n_features), axis=1)


@dataclass(frozen=True)
class Data:
    """The recipe for an array. With `copies`, its `n` rows are repeated that often, with noise."""

    kind: str
    n: int
    d: int
    dtype: str = "float32"
    groups: int = 20
    copies: int = 1

    def __str__(self) -> str:
        repeated = f", repeated {self.copies} times with noise" if self.copies > 1 else ""
        return f"{self.kind} {self.n}x{self.d} {self.dtype}{repeated}"

    def rows(self) -> np.ndarray:
        """The rows before any repetition, in float32 or wider."""
        rows = _rows(self.kind, self.n, self.d, self.groups)
        return rows.astype(np.promote_types(self.dtype, np.float32), copy=False)


@lru_cache(maxsize=1)
def _rows(kind: str, n: int, d: int, groups: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    match kind:
        case "embeddings":
            return embeddings(n)
        case "tokens":
            return tokens(n)
        case "pixels":
            return pixels()[:n]
        case "digits":
            from sklearn.datasets import load_digits

            return np.ascontiguousarray(load_digits().data[:n])
        case "uniform":
            return rng.random((n, d))
        case "one-hot":
            return np.eye(d)[rng.integers(d, size=(n, 3))].sum(axis=1)
        case "heavy tails":
            return rng.standard_t(2.5, (n, d))
        case "blobs":
            return rng.normal(size=(groups, d))[rng.integers(groups, size=n)] * 2 + rng.normal(size=(n, d))
        case "equal groups" | "unequal groups":
            shares = np.geomspace(1, 20 if kind == "unequal groups" else 1, groups)
            return rng.choice(group_centers(groups, d), n, p=shares / shares.sum()) + rng.normal(size=(n, d))
    raise ValueError(f"Unknown kind of data: {kind!r}.")
