"""Iris and wine with the values that other tools give for them. The data file holds the credits."""

import json
from pathlib import Path

from sklearn import datasets

DATA = Path(__file__).parent / "data"
NAMES = ["iris", "wine"]


def load(name):
    """Rows, classes, and the values by name."""
    X, classes = getattr(datasets, f"load_{name}")(return_X_y=True)
    return X, classes, json.loads((DATA / "iris_and_wine.json").read_text())[name]
