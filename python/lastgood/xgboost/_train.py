"""A boosting loop that commits, and resumes to the same trees."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from .._arguments import local_path, whole
from .._data import Dataset
from .._data.batches import check_same_data
from .._errors import MismatchError, NotFoundError, UnavailableError, UsageError, warn
from .._run import Run
from .._state import advising
from ._callbacks import Callbacks
from ._iter import DataIter, check_dataset

_SAMPLING = "subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"


def train(
    run: Run,
    params: Mapping[str, Any],
    dataset: Dataset,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[Dataset, str]] = (),
    obj: Callable[..., Any] | None = None,
    custom_metric: Callable[..., Any] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    callbacks: Sequence[xgboost.callback.TrainingCallback] | None = None,
    commit_every: int = 10,
    evals_result: MutableMapping[str, dict[str, list[float]]] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> xgboost.Booster:
    """Train until the run holds `num_boost_round` rounds in all, or until `run.stop_requested`.

    Round `n`, from 1, is step `n`. Other data than the checkpoint's raises `MismatchError`. `obj`, `custom_metric`,
    `maximize`, `early_stopping_rounds` and `callbacks` are those of `xgboost.train`.

    Args:
        evals: pairs of a data set and a name. Their metrics are logged as `name-metric`.
        evals_result: is filled with the metrics of every round, those before a resume included.
        cache_dir: the folder for XGBoost's own pages while it trains. The default is the run's.
    """
    rounds, every = whole(num_boost_round, "num_boost_round", 1), whole(commit_every, "commit_every", 1)
    saved = _Saved(_checked(params), check_dataset(dataset), _named(evals))
    if early_stopping_rounds is not None and (
        whole(early_stopping_rounds, "early_stopping_rounds") and not saved.evals
    ):
        raise UsageError("early_stopping_rounds needs evals, whose last metric it watches")
    hooks = Callbacks(callbacks, early_stopping_rounds, maximize)
    cache_dir = None if cache_dir is None else local_path(cache_dir, "cache_dir")
    with advising("Train with the data and evals that this run began with, or use a new run."):
        done = run.resume({"xgboost": saved})
    if done > rounds:
        raise UsageError(f"the run has {done} rounds already; for {rounds}, use lastgood.xgboost.load(run)[:{rounds}]")
    if done == rounds or (saved.extra.get("stopped") and hooks.all):
        hooks.start(xgboost.Booster(saved.params, model_file=saved.model), saved.extra.get("callbacks", []))
    else:
        # Only the run's one writer uses this name, so whatever is there was left by a kill.
        owner = hashlib.sha256(os.fsencode(run.path.resolve())).hexdigest()[:16]
        cache = run.path / "xgboost-cache" if cache_dir is None else Path(cache_dir) / f"xgboost-cache-{owner}"
        shutil.rmtree(cache, ignore_errors=True)
        try:
            cache.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UnavailableError(f"cannot make {cache}: {error.strerror}; give another cache_dir") from error
        try:
            _boost(run, saved, range(done, rounds), every, cache, hooks, (obj, custom_metric))
        finally:
            # XGBoost removes its own files when it drops the matrices.
            with contextlib.suppress(OSError):
                cache.rmdir()
    if evals_result is not None:
        evals_result.update(saved.history)
    return hooks.finish(saved.booster([]))


def load(run: Run, step: int | str | None = None) -> xgboost.Booster:
    """Return the booster that `train` committed at a round; by default, the newest."""
    state = run.load(step)
    if "xgboost" not in state:
        raise NotFoundError(f"the checkpoint of {str(run.path)!r} was not made by lastgood.xgboost.train")
    return xgboost.Booster(model_file=bytearray(state["xgboost"]["model"]))


class _Saved:
    """Holds the model and its history for a checkpoint, and refuses a checkpoint of other data."""

    def __init__(self, params: dict[str, Any], dataset: Dataset, evals: dict[str, Dataset]) -> None:
        self.params, self.dataset, self.evals = params, dataset, evals
        self.model = bytearray()
        self.history: dict[str, dict[str, list[float]]] = {}
        # With callbacks: their state, whether one has ended the training, and the settings, which they may change.
        self.extra: dict[str, Any] = {}

    def booster(self, matrices: list[xgboost.DMatrix]) -> xgboost.Booster:
        booster = xgboost.Booster(self.params, matrices, model_file=self.model or None)
        if "config" in self.extra:
            booster.load_config(self.extra["config"])
        return booster

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": np.frombuffer(self.model, np.uint8),
            "history": json.dumps(self.history),
            "params": json.dumps(self.params, sort_keys=True, default=str),
            "data": self.dataset.fingerprint,
            "evals": {name: data.fingerprint for name, data in self.evals.items()},
            "extra": self.extra,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.extra = dict(state.get("extra", {}))
        if state["params"] != (now := self.state_dict()["params"]):
            self.extra.pop("config", None)
            warn([f"XGBoost's parameters were {state['params']}, and later rounds use {now}"])
        self.model, self.history = bytearray(state["model"]), json.loads(state["history"])

    def _check_state(self, saved: object) -> None:
        if not isinstance(saved, Mapping) or saved.keys() | {"extra"} != self.state_dict().keys():
            raise MismatchError("the checkpoint was not made by lastgood.xgboost.train; use a new run")
        check_same_data(saved["data"], self.dataset._native)
        if saved["evals"].keys() != self.evals.keys():
            raise MismatchError(f"it was saved with the evals {list(saved['evals'])}; give the same ones")
        for name, data in self.evals.items():
            check_same_data(saved["evals"][name], data._native)


def _boost(
    run: Run, saved: _Saved, rounds: range, every: int, cache: Path, hooks: Callbacks, custom: tuple[Any, Any]
) -> None:
    columns = max(data.columns for data in (saved.dataset, *saved.evals.values()))

    def matrix(data: Dataset, number: int, ref: xgboost.DMatrix | None) -> xgboost.DMatrix:
        pages = DataIter(data, cache_prefix=cache / str(number), columns=columns)
        bins, threads = saved.params.get("max_bin"), saved.params.get("nthread")
        return xgboost.ExtMemQuantileDMatrix(pages, max_bin=bins, nthread=threads, ref=ref)

    training = matrix(saved.dataset, 0, None)
    evals = {
        name: training if data.fingerprint == saved.dataset.fingerprint else matrix(data, number, training)
        for number, (name, data) in enumerate(saved.evals.items(), 1)
    }
    matrices = [training, *evals.values()]
    samples = saved.params.get("booster") == "dart" or any(float(saved.params.get(key, 1)) < 1 for key in _SAMPLING)
    (objective, custom_metric), booster = custom, xgboost.Booster(saved.params, matrices)
    booster = hooks.start(booster, saved.extra.get("callbacks", []))
    booster = saved.booster(matrices) if saved.model else booster
    for index in rounds:
        step = index + 1
        if stopped := hooks.ask("before_iteration", booster, index, saved.history):
            step = index
        else:
            booster.update(training, index, objective)
            for name, data in evals.items():
                for field in booster.eval_set([(data, "")], index, custom_metric, bool(objective)).split("\t")[1:]:
                    metric, _, value = field[1:].rpartition(":")
                    saved.history.setdefault(name, {}).setdefault(metric, []).append(float(value))
                    run.log(step, {f"{name}-{metric}": float(value)})
            stopped = hooks.ask("after_iteration", booster, index, saved.history)
        stop = stopped or run.stop_requested
        commit = stop or step % every == 0 or step == rounds.stop
        if commit or samples:
            saved.model = booster.save_raw("ubj")
            saved.extra = (
                {"callbacks": hooks.state(), "stopped": stopped, "config": booster.save_config()} if hooks.all else {}
            )
        if commit:
            run.commit(step, {"xgboost": saved})
        if stop:
            return
        if samples:
            # A model's bytes lack the samplers' state, so every round starts as a resumed one would.
            booster = saved.booster(matrices)


def _checked(params: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(params, Mapping):
        raise UsageError(f"params must be a dict, not a {type(params).__name__}")
    if str(params.get("lambdarank_unbiased")).lower() in ("true", "1"):
        raise UsageError("lambdarank_unbiased cannot resume, since a saved model lacks its estimates; leave it out")
    return {**{key: value for key, value in params.items() if value is not None}, "seed_per_iteration": True}


def _named(evals: Sequence[tuple[Dataset, str]]) -> dict[str, Dataset]:
    # Checking an iterator would use it up, and leave no evals.
    evals = list(evals) if isinstance(evals, Iterable) else [evals]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], str) for pair in evals):
        raise UsageError('evals must be pairs of a data set and a name, such as [(test, "test")]')
    named = {name: check_dataset(data) for data, name in evals}
    if len(named) != len(evals):
        raise UsageError("each of the evals needs a name of its own")
    return named
