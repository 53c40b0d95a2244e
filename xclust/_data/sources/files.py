"""The files that a path stands for, and the rows of a .npy file. `parquet` reads the other kind."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

_SUFFIXES = (".npy", ".parquet", ".parq", ".pq")


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def find_files(given: str | os.PathLike[str], wants_parquet: bool) -> list[Path]:
    """The file itself, or the data files in a folder or that match a pattern, in natural order."""
    if "://" in str(given):
        raise ValueError(f"{given} is a URL, but stream reads local files. Download it, or mount its bucket.")
    path = Path(given).expanduser()
    if path.is_file():
        return [path.absolute()]
    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))
    found = {file for match in matches for file in _files_under(match) if _holds_rows(file, path)}
    if wants_parquet:
        found = {file for file in found if not is_npy(file)}
    if not found:
        kinds = "Parquet" if wants_parquet else ".npy or Parquet"
        raise FileNotFoundError(f"There is no {kinds} file at {given}.")
    return sorted(map(Path.absolute, found), key=_natural_order)


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    tree = os.walk(path, onerror=_fail, followlinks=True)
    return [Path(folder, name) for folder, _, names in tree for name in names]


def _fail(error: OSError) -> None:
    """Left alone, `os.walk` passes over a folder that it may not read."""
    raise error


def _holds_rows(file: Path, given: Path) -> bool:
    """Writers keep drafts and markers under names that begin with . or _, which count only if the user spelt them."""
    is_hidden = any(part.startswith((".", "_")) and part not in given.parts for part in file.parts)
    return file.suffix.lower() in _SUFFIXES and not is_hidden


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """Runs of digits compare as numbers, so that part-2 comes before part-10."""
    pieces = re.split(r"(\d+)", path.as_posix())
    return [int(piece) if piece.isdecimal() else piece for piece in pieces], path.as_posix()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say in which file a reader failed."""
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except (OSError, ValueError, EOFError) as error:
        raise ValueError(f"{path} cannot be read as rows of numbers, and may be cut short: {error}") from error


class NpyRows:
    """A .npy file that is mapped only while its rows are in use, since a process may keep few files open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        rows = self.mapped()
        if rows.ndim != 2 and rows.size:
            raise ValueError(
                f"{path} holds an array of shape {rows.shape}, not a matrix of rows. "
                "If the rows are in other files, choose those by a glob such as 'part-*.npy'."
            )
        self.shape = rows.shape
        self.dtype = rows.dtype

    def mapped(self) -> np.ndarray:
        with naming(self.path):
            return np.lib.format.open_memmap(self.path, "r")

    def __getitem__(self, rows: slice) -> np.ndarray:
        values = self.mapped()
        if (values.shape, values.dtype) != (self.shape, self.dtype):
            raise ValueError(f"{self.path} has changed since the stream was made. Call stream again.")
        return values[rows]
