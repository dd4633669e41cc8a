"""Runs XGBoost's callbacks, and saves what they remember between rounds."""

import copy
from collections.abc import Sequence
from typing import Any

import xgboost

from .._errors import UnsupportedValueError, UsageError
from .._state.encode import Encoder


class Callbacks:
    """A callback's state is the attributes that training has changed, so its settings are not restored."""

    def __init__(self, given: Sequence[Any] | None, early_stopping_rounds: int | None, maximize: bool | None) -> None:
        self.all: list[Any] = list(given or ())
        if not all(isinstance(callback, xgboost.callback.TrainingCallback) for callback in self.all):
            raise UsageError("callbacks must be instances of xgboost.callback.TrainingCallback")
        if early_stopping_rounds:
            self.all.append(xgboost.callback.EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
        self._initial: list[dict[str, Any]] = []

    def start(self, new: xgboost.Booster, saved: list[Any]) -> xgboost.Booster:
        """Show them an untrained booster, as in a run that was left alone, and then give them their saved state."""
        for callback in self.all:
            new = callback.before_training(model=new)
        self._initial = [copy.deepcopy(_storable(callback)) for callback in self.all]
        for callback, (kind, attributes) in zip(self.all, saved, strict=False):
            if kind == type(callback).__name__:
                vars(callback).update(attributes)
        return new

    def state(self) -> list[Any]:
        return [
            [
                type(callback).__name__,
                {name: it for name, it in _storable(callback).items() if _differs(initial, name, it)},
            ]
            for callback, initial in zip(self.all, self._initial, strict=False)
        ]

    def ask(self, hook: str, booster: xgboost.Booster, index: int, history: Any) -> bool:
        """Return whether one of them wants to stop."""
        return any(getattr(callback, hook)(booster, index, history) for callback in self.all)

    def finish(self, booster: xgboost.Booster) -> xgboost.Booster:
        for callback in self.all:
            booster = callback.after_training(model=booster)
        return booster


def _storable(callback: Any) -> dict[str, Any]:
    attributes = {}
    for name, value in vars(callback).items():
        try:
            Encoder().node(value, ())
        except UnsupportedValueError:
            continue
        attributes[name] = value
    return attributes


def _differs(initial: dict[str, Any], name: str, value: Any) -> bool:
    try:
        return name not in initial or bool(initial[name] != value)
    except (RuntimeError, ValueError):  # It is an array.
        return True
