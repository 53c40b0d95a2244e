"""Checks of options, with errors that name the cause."""

import difflib
import math
import re
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

_FEW_CHOICES = 8  # which an error lists even if it can guess the one that was meant


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    guesses = _guesses(value, choices) if isinstance(value, str) else []
    hint = f" Did you mean {' or '.join(map(repr, guesses))}?" if guesses else ""
    listed = ", ".join(map(repr, choices))
    if guesses and len(choices) > _FEW_CHOICES:
        listed = f"{', '.join(map(repr, guesses))} and {len(choices) - len(guesses)} other names"
    raise ValueError(f"{name} must be one of {listed}, got {value!r}.{hint}")


def _guesses(given: str, choices: Collection[str]) -> list[str]:
    """The choices that `given` abbreviates, as "nmi" and "ARI" do, or else is part of, or else resembles."""
    word = re.sub(r"[\W_]+", "_", given.lower()).removesuffix("_score").removesuffix("_index")
    if word in choices:
        return [word]
    initials = {choice: "".join(part[:1] for part in choice.split("_") if part != "of") for choice in choices}
    abbreviated = [choice for choice in choices if "_" in choice and initials[choice] in (word, word.removesuffix("i"))]
    extended = [choice for choice in choices if len(word) > 2 and word in choice]
    return abbreviated or extended or difflib.get_close_matches(word, choices)


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")
    return int(value)


def check_number(name: str, value: Any, least: float, most: float = math.inf) -> float:
    if not isinstance(value, Real) or not least <= float(value) <= most:
        raise ValueError(f"{name} must be a number from {least} to {most}, got {value!r}.")
    return float(value)


def check_random_state(random_state: Any) -> np.random.Generator:
    """A generator that owes nothing to NumPy's global state."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**32, size=4, dtype=np.uint32))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return np.random.default_rng(int(random_state))
    raise ValueError(f"random_state must be None, an integer from 0 up or a NumPy generator, got {random_state!r}.")
