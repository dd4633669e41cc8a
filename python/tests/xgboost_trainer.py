"""Trains on a run's data set `train`, and sends itself a signal in a given round."""

import json
import os
import sys

import lastgood


def train(run, params, rounds=12):
    data, history = run.dataset("train"), {}
    evals = [(data, "train"), (run.dataset("test"), "test")]
    booster = lastgood.xgboost.train(run, params, data, rounds, evals=evals, commit_every=3, evals_result=history)
    return booster, history


if __name__ == "__main__":
    path, params, signal, at = sys.argv[1], *map(json.loads, sys.argv[2:])
    with lastgood.open(path, handle_signals=True) as run:
        log = run.log

        def log_and_die(step, values):
            log(step, values)
            if step == at:
                os.kill(os.getpid(), signal)

        run.log = log_and_die
        train(run, params)
