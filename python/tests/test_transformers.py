"""The Trainer, against the stock one and against itself left alone."""

import gc
import os
import signal
import subprocess
import sys

import pytest

import lastgood

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

import transformers_job  # noqa: E402
from transformers_job import After, build, digest  # noqa: E402

SCORES = dict(zip(range(0, 19, 3), [0.0, 0.1, 0.9, 0.5, 0.4, 0.3, 0.2], strict=True))
BEST = {
    "scores": SCORES,
    "eval_strategy": "steps",
    "eval_steps": 3,
    "metric_for_best_model": "score",
    "load_best_model_at_end": True,
}


@pytest.fixture(autouse=True, scope="module")
def quick():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # Each `train` collects garbage, which would take half of its time.
    gc.freeze()
    yield
    gc.unfreeze()
    torch.set_num_threads(threads)


def trained(*args, **kwargs):
    trainer = build(*args, **kwargs)
    trainer.train()
    return trainer


def crash(step, *args, callbacks=(), **kwargs):
    with pytest.raises(ZeroDivisionError):
        trained(*args, callbacks=[*callbacks, After(step, lambda: 1 / 0)], **kwargs)


def logged(trainer, name):
    return [(entry["step"], entry[name]) for entry in trainer.state.log_history if name in entry]


def assert_like(stock, path):
    with lastgood.open(path, readonly=True) as run:
        for name in ("loss", "grad_norm", "learning_rate", "eval_loss"):
            assert list(zip(*run.scalars(name), strict=True)) == logged(stock, name) != []


def steps(path):
    with lastgood.open(path, readonly=True) as run:
        return run.steps()


@pytest.fixture(scope="module")
def stock(tmp_path_factory, quick):
    return trained(tmp_path_factory.mktemp("stock"))


@pytest.mark.kills
def test_a_killed_job_ends_like_one_left_alone_and_like_the_stock_trainer(tmp_path, stock):
    # It resumes from nothing, the middle of an epoch, an epoch's end, and the middle of later epochs.
    command = [sys.executable, transformers_job.__file__, tmp_path, "2", "5", "8", "11", "17"]
    jobs = subprocess.run(command, env={**os.environ, "OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    assert jobs.returncode == 0, jobs.stderr
    alone = trained(tmp_path, tmp_path / "alone")
    assert (tmp_path / "digest").read_text() == digest(alone.model) == digest(stock.model)
    assert_like(stock, tmp_path / "run")
    with lastgood.open(tmp_path / "run", readonly=True) as run:
        assert [attempt.resumed_from for attempt in run.attempts()][-4:] == [3, 6, 9, 15]
        assert not any(attempt.difference for attempt in run.attempts())
        assert run.steps() == [3, 6, 9, 12, 15, 18]
    assert not any((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    "changes",
    [
        {"frozen": True},
        {"seq2seq": True},
        {"save_strategy": "epoch", "logging_strategy": "epoch", "eval_on_start": True},
        {"lr_scheduler_type": "reduce_lr_on_plateau", "lr_scheduler_kwargs": {"patience": 0}},
    ],
    ids=lambda changes: next(iter(changes)),
)
@pytest.mark.kills
def test_other_setups_resume_exactly(tmp_path, changes):
    stock = trained(tmp_path, **changes)
    crash(10, tmp_path, tmp_path / "run", **changes)
    trainer = trained(tmp_path, tmp_path / "run", **changes)
    assert digest(trainer.model) == digest(stock.model)
    assert logged(trainer, "eval_loss") == logged(stock, "eval_loss")
    assert_like(stock, tmp_path / "run")


def test_the_scaler_is_restored(tmp_path):
    for scale in (4.0, 1024.0):
        trainer = build(tmp_path, tmp_path / "run", max_steps=2)
        trainer.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=scale)
        trainer.train()
        assert trainer.accelerator.scaler.get_scale() == 4.0


@pytest.mark.parametrize("step", [4, 6])
def test_a_signal_commits_and_stops(tmp_path, stock, step):
    with lastgood.open(tmp_path / "run", handle_signals=True) as run:
        term = After(step - 1, lambda: signal.raise_signal(signal.SIGTERM))
        assert trained(tmp_path, run, callbacks=[term]).state.global_step == step
        assert run.steps() == [3, step]
    with lastgood.open(tmp_path / "run") as run:
        assert digest(trained(tmp_path, run).model) == digest(stock.model)
    assert_like(stock, tmp_path / "run")


def test_a_finished_run_trains_no_further_until_it_is_given_more_steps(tmp_path):
    first = trained(tmp_path, tmp_path / "run", max_steps=4)
    weights = digest(first.model)
    for trainer in (first, build(tmp_path, tmp_path / "run", max_steps=4)):
        assert trainer.train(resume_from_checkpoint=True).global_step == 4
        assert digest(trainer.model) == weights
    with pytest.warns(lastgood.RunWarning, match="max_steps"):
        assert trained(tmp_path, tmp_path / "run", max_steps=7).state.global_step == 7


def test_another_batch_size_draws_a_warning(tmp_path):
    with lastgood.open(tmp_path / "run") as run:
        trained(tmp_path, run, max_steps=1)
        with pytest.warns(lastgood.RunWarning, match="took 4 samples and now takes 2"):
            trained(tmp_path, run, max_steps=2, gradient_accumulation_steps=1)


@pytest.mark.parametrize(("limit", "kept"), [(1, [6, 18]), (None, [3, 6, 9, 12, 15, 18])])
def test_the_best_model_is_kept_and_loaded(tmp_path, limit, kept):
    stock = trained(tmp_path, save_total_limit=limit, **BEST)
    crash(13, tmp_path, tmp_path / "run", save_total_limit=limit, **BEST)
    trainer = trained(tmp_path, tmp_path / "run", save_total_limit=limit, **BEST)
    assert (trainer.state.best_global_step, trainer.state.best_metric) == (6, 0.9)
    assert digest(trainer.model) == digest(stock.model)
    assert steps(tmp_path / "run") == kept
    with lastgood.open(tmp_path / "run", readonly=True) as run:
        assert run.load("best")["trainer"]["global_step"] == 6


def test_a_best_model_that_retention_removed_draws_a_warning(tmp_path):
    with (
        lastgood.open(tmp_path / "run", keep_last=2) as run,
        pytest.warns(lastgood.RunWarning, match="best step, 6, has no checkpoint, so step 15 was loaded"),
    ):
        trained(tmp_path, run, **BEST)


@pytest.mark.parametrize("rebuilt", [False, True])
def test_early_stopping_keeps_its_count_and_its_verdict(tmp_path, rebuilt):
    changes = {**BEST, "eval_on_start": True, "restore_callback_states_from_checkpoint": rebuilt}
    crash(10, tmp_path, tmp_path / "run", callbacks=[transformers.EarlyStoppingCallback(3)], **changes)
    for _ in range(2):
        trainer = trained(tmp_path, tmp_path / "run", callbacks=[transformers.EarlyStoppingCallback(3)], **changes)
        assert trainer.state.global_step == 15


@pytest.mark.parametrize("version", ["4.56.2", "4.9.0"])
def test_older_versions_are_refused(tmp_path, monkeypatch, version):
    monkeypatch.setattr("transformers.__version__", version)
    with pytest.raises(lastgood.DependencyError, match=f"this is {version}; run: pip install"):
        build(tmp_path, tmp_path / "run")


@pytest.mark.parametrize("version", ["5.270.0", "6.0.0.dev0"])
def test_a_newer_version_warns_and_is_refused_once_a_hook_is_gone(tmp_path, monkeypatch, version):
    monkeypatch.setattr("transformers.__version__", version)
    with pytest.warns(lastgood.RunWarning, match=f"tested with transformers 5.27, and this is {version}"):
        build(tmp_path, tmp_path / "run")
    monkeypatch.delattr(transformers.Trainer, "_load_rng_state")
    with pytest.raises(lastgood.DependencyError, match="_load_rng_state"):
        build(tmp_path, tmp_path / "run")


@pytest.mark.parametrize("name", ["deepspeed", "save_only_model", "auto_find_batch_size", "enable_jit_checkpoint"])
def test_setups_that_bypass_the_run_are_refused(tmp_path, name):
    args = transformers.TrainingArguments(str(tmp_path), use_cpu=True)
    setattr(args, name, True)
    with pytest.raises(lastgood.UsageError, match=f"(?i){name}"):
        lastgood.transformers.Trainer(torch.nn.Linear(1, 1), args, run=tmp_path / "run")


def test_calls_that_conflict_with_the_run_are_refused(tmp_path):
    trainer = trained(tmp_path, tmp_path / "run", max_steps=1)
    for call, message in [
        ({"resume_from_checkpoint": 3}, "resume_from_checkpoint"),
        ({"resume_from_checkpoint": False}, "use a new run"),
        ({"trial": {}}, "hyperparameter search"),
    ]:
        with pytest.raises(lastgood.UsageError, match=message):
            trainer.train(**call)
    with lastgood.open(tmp_path / "run") as run, pytest.raises(lastgood.UsageError, match="keep_last=2, keep_best="):
        build(tmp_path, run, save_total_limit=2, **BEST)
    with pytest.raises(lastgood.UsageError, match="a path or a"):
        build(tmp_path, 7)


def test_asking_to_resume_a_new_run_warns_and_names_the_stock_folder(tmp_path):
    with pytest.warns(lastgood.RunWarning, match="starts at step 0. If that is meant"):
        build(tmp_path, tmp_path / "first", max_steps=1).train(resume_from_checkpoint=True)
    trained(tmp_path, max_steps=4)
    with pytest.warns(lastgood.RunWarning, match=r"starts at step 0.*out/checkpoint-4 is not read") as caught:
        assert build(tmp_path, tmp_path / "second", max_steps=1).train(resume_from_checkpoint=True).global_step == 1
    assert [warning.filename for warning in caught if warning.category is lastgood.RunWarning] == [__file__]
    # Neither a plain first start nor a real resume warns, which would be an error here.
    assert trained(tmp_path, tmp_path / "third", max_steps=1).state.global_step == 1
    assert build(tmp_path, tmp_path / "third", max_steps=1).train(resume_from_checkpoint=True).global_step == 1


def test_a_mismatch_advises_only_what_the_trainer_takes(tmp_path):
    trainer = build(tmp_path, tmp_path / "run")
    with lastgood.open(tmp_path / "run") as run:
        run.commit(1, {"model": trainer.model})
    with pytest.raises(lastgood.MismatchError, match="give it a new run") as caught:
        trainer.train()
    assert "strict" not in str(caught.value)


def test_a_path_that_names_no_folder_is_refused(tmp_path):
    for path, message in ("a\0b", "NUL"), ("memory://bucket/x", "URL"):
        with pytest.raises(lastgood.UsageError, match=message):
            build(tmp_path, path)
