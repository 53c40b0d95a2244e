"""A place for what is derived from some rows or centres, and worth keeping as long as they are."""

from typing import Any, TypeVar

State = TypeVar("State")


class Memo:
    """One instance of each class that is asked for, made without arguments at the first request.

    Whoever keeps something here declares a dataclass for it, so `block.copies[Operands]` is typed.

    It never leaves its process: a pickled one opens empty. The layout of a working copy depends on the processor or
    the card that made it, and another would read it wrongly.
    """

    def __init__(self) -> None:
        self._states: dict[type, Any] = {}

    def __getitem__(self, kind: type[State]) -> State:
        if kind not in self._states:
            self._states.setdefault(kind, kind())  # of two threads, one wins
        state: State = self._states[kind]
        return state

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Memo, ()

    def update(self, other: "Memo") -> None:
        self._states.update(other._states)
