import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import xgboost
from xgboost_trainer import train

import lastgood

HERE = Path(__file__).resolve().parent
SAMPLES = HERE.parents[2] / "shared/samples/libsvm"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the samples are not in ../shared")
BINARY = {"objective": "binary:logistic", "max_depth": 3, "nthread": 2}
RANKING = {"objective": "rank:ndcg", "max_depth": 3, "nthread": 2}
X = scipy.sparse.random(600, 12, 0.6, "csr", np.float32, np.random.default_rng(0))
Y = (X @ np.arange(-6, 6) > -1).astype(np.float32)
GROUPS = [5, 200, 1, 94, *[10] * 30]


def synthetic(run, **info):
    run.import_dataset("train", X, labels=Y, page_bytes=4096, **info)
    run.import_dataset("test", X[:100, :9], labels=Y[:100])


def agaricus(run):
    for name in "train", "test":
        run.import_dataset(name, SAMPLES / f"agaricus.txt.{name}", page_bytes=200_000)


def ranking(run):
    for name in "train", "test":
        assert run.import_dataset(name, SAMPLES / "rank.test", page_bytes=100_000).groups.sum() == 768


@pytest.mark.parametrize(
    ("fill", "params", "how"),
    [
        pytest.param(agaricus, BINARY, signal.SIGKILL, marks=needs_samples),
        pytest.param(agaricus, {**BINARY, "subsample": 0.5}, signal.SIGKILL, marks=needs_samples),
        pytest.param(ranking, RANKING, signal.SIGKILL, marks=needs_samples),
        (synthetic, {**BINARY, "subsample": 0.6, "colsample_bynode": 0.5}, signal.SIGKILL),
        (synthetic, BINARY, signal.SIGTERM),
    ],
)
def test_an_interrupted_run_predicts_as_an_uninterrupted_one(tmp_path, fill, params, how):
    with lastgood.open(tmp_path / "whole") as run:
        fill(run)
        expected, history = train(run, params)
        features = xgboost.DMatrix(run.dataset("train").to_scipy())
    with lastgood.open(tmp_path / "cut") as run:
        fill(run)
    command = [sys.executable, HERE / "xgboost_trainer.py", tmp_path / "cut", json.dumps(params), str(int(how)), "8"]
    assert subprocess.run(command).returncode == (-how if how == signal.SIGKILL else 0)
    with lastgood.open(tmp_path / "cut") as run:
        assert run.steps() == ([3, 6] if how == signal.SIGKILL else [3, 6, 8])
        booster, resumed_history = train(run, params)
        assert booster.save_raw() == expected.save_raw() == lastgood.xgboost.load(run).save_raw()
        assert booster.predict(features).tobytes() == expected.predict(features).tobytes()
        assert resumed_history == history
        [(metric, values)] = history["test"].items()
        assert run.scalars(f"test-{metric}")[1].tolist() == values and len(set(values)) > 1
    assert not (tmp_path / "cut/xgboost-cache").exists()


@pytest.mark.parametrize(
    "params",
    [
        {**BINARY, "booster": "dart", "rate_drop": 0.3},
        {**BINARY, "colsample_bytree": 0.5},
        {"objective": "reg:absoluteerror"},
        {"objective": "multi:softprob", "num_class": 2, "num_parallel_tree": 2},
        {**RANKING, "lambdarank_pair_method": "mean"},
    ],
)
def test_more_rounds_go_on_exactly(tmp_path, params):
    models = []
    for stops in [8], [4, 8, 8]:
        with lastgood.open(tmp_path / str(len(stops))) as run:
            synthetic(run, groups=GROUPS if "rank" in params["objective"] else None)
            models.append([train(run, params, rounds)[0].save_raw() for rounds in stops][-1])
    assert models[0] == models[1]


def test_without_sampling_it_is_xgboosts_own_model(tmp_path):
    with lastgood.open(tmp_path) as run:
        synthetic(run)
        matrix = xgboost.QuantileDMatrix(lastgood.xgboost.DataIter(run.dataset("train")))
        expected = xgboost.train(BINARY, matrix, 12).inplace_predict(X)
        assert np.array_equal(train(run, BINARY)[0].inplace_predict(X), expected)


def test_groups_that_span_pages_stay_whole(tmp_path):
    weights, margins = np.arange(1, len(GROUPS) + 1), np.linspace(0, 1, 600, dtype=np.float32)
    with lastgood.open(tmp_path / "run") as run:
        synthetic(run, groups=GROUPS, weights=np.repeat(weights, GROUPS), base_margins=margins)
        matrix = xgboost.ExtMemQuantileDMatrix(
            lastgood.xgboost.DataIter(run.dataset("train"), cache_prefix=tmp_path / "cache")
        )
        assert matrix.get_group().tolist() == GROUPS
        assert np.array_equal(matrix.get_weight(), weights)
        assert np.array_equal(matrix.get_label(), Y) and np.array_equal(matrix.get_base_margin(), margins)
        mixed = run.import_dataset("mixed", X, labels=Y, groups=GROUPS, weights=margins)
        with pytest.raises(lastgood.UsageError, match="mixed weights"):
            xgboost.QuantileDMatrix(lastgood.xgboost.DataIter(mixed))


def test_other_data_is_refused_and_other_parameters_draw_a_warning(tmp_path):
    with lastgood.open(tmp_path) as run:
        synthetic(run)
        train(run, BINARY, 3)
        with pytest.raises(lastgood.MismatchError, match="other data"):
            lastgood.xgboost.train(run, BINARY, run.dataset("test"), 6)
        with pytest.raises(lastgood.MismatchError, match="evals"):
            lastgood.xgboost.train(run, BINARY, run.dataset("train"), 6)
        assert run.steps() == [3]
        with pytest.warns(lastgood.RunWarning, match="parameters"):
            train(run, {**BINARY, "eta": 0.1}, 4)


def test_evals_may_come_from_an_iterator(tmp_path):
    with lastgood.open(tmp_path) as run:
        synthetic(run)
        evals = zip([run.dataset("test")], ["test"], strict=True)
        lastgood.xgboost.train(run, BINARY, run.dataset("train"), 2, evals=evals)
        assert run.scalar_names() == ["test-logloss"]


def test_errors_advise_only_what_train_takes(tmp_path):
    (tmp_path / "file").touch()
    with lastgood.open(tmp_path / "run") as run:
        synthetic(run)
        with pytest.raises(lastgood.UnavailableError, match="another cache_dir"):
            lastgood.xgboost.train(run, BINARY, run.dataset("train"), 1, cache_dir=tmp_path / "file")
        lastgood.xgboost.train(run, BINARY, run.dataset("train"), 1)
        run.commit(1, {**run.load(), "other": 1})
        with pytest.raises(lastgood.MismatchError, match="a new run") as caught:
            lastgood.xgboost.train(run, BINARY, run.dataset("train"), 2)
        assert "strict" not in str(caught.value)


def squared(margins, matrix):
    return margins - matrix.get_label(), np.ones_like(margins)


@pytest.mark.parametrize("sampling", [{}, {"subsample": 0.7}])
def test_early_stopping_callbacks_and_custom_objectives_resume_exactly(tmp_path, sampling):
    class Preempt(xgboost.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == kills[0]:
                raise InterruptedError(kills.pop(0))

    def settings():
        # The metric is best in the round that first gets the error below a bound, and then stays level.
        def metric(margins, matrix):
            return "capped", max(float(np.abs(margins - matrix.get_label()).mean()), 0.25)

        rates = xgboost.callback.LearningRateScheduler(lambda round: 0.3 * 0.95**round)
        return {"obj": squared, "custom_metric": metric, "early_stopping_rounds": 7, "callbacks": [rates, Preempt()]}

    def train(path):
        with lastgood.open(tmp_path / path) as run:
            synthetic(run)
            evals, params = [(run.dataset("train"), "train")], {"max_depth": 3, "nthread": 1, **sampling}
            return lastgood.xgboost.train(
                run, params, run.dataset("train"), 99, evals=evals, commit_every=2, **settings()
            )

    kills = [None]
    calm = train("calm")
    assert calm.num_boosted_rounds() == calm.best_iteration + 8 < 99
    if not sampling:
        matrix = xgboost.QuantileDMatrix(X, Y)
        stock = xgboost.train(
            {"max_depth": 3, "nthread": 1}, matrix, 99, evals=[(matrix, "train")], verbose_eval=False, **settings()
        )
        assert stock.best_iteration == calm.best_iteration
    kills = [3, calm.best_iteration + 5, None]
    for _ in range(2):
        with pytest.raises(InterruptedError):
            train("killed")
    assert train("killed").save_raw() == train("killed").save_raw() == calm.save_raw()
