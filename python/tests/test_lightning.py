"""A Lightning fit that is killed or stopped must end with the bits of one that was left alone."""

import multiprocessing
import signal

import pytest

import lastgood

L = pytest.importorskip("lightning")
pytest.importorskip("transformers")

import lightning_trainer as job  # noqa: E402
import torch  # noqa: E402
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint  # noqa: E402
from lightning.pytorch.plugins.environments import SLURMEnvironment  # noqa: E402
from lightning.pytorch.strategies import SingleDeviceStrategy  # noqa: E402
from lightning.pytorch.tuner import Tuner  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402

from lastgood.lightning import attach  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bits(weights):
    return {name: tensor.numpy().tobytes() for name, tensor in weights.items()}


def history(path):
    with lastgood.open(path, readonly=True) as run:
        return {name: list(zip(*(a.tolist() for a in run.scalars(name)), strict=True)) for name in run.scalar_names()}


def steps(path):
    with lastgood.open(path, readonly=True) as run:
        return run.steps()


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    path = tmp_path_factory.mktemp("lightning") / "calm"
    return path, bits(job.train(path)[0].state_dict())


def exit_code(*arguments):
    process = multiprocessing.get_context("forkserver").Process(target=job.train, args=arguments)
    process.start()
    process.join(120)
    process.kill()
    return process.exitcode


@pytest.mark.kills
def test_a_fit_ends_the_same_wherever_it_is_killed(calm, tmp_path):
    path = tmp_path / "run"
    for batch, committed in [
        (3, []),  # before the first commit
        (8, [2]),  # the checkpoint follows a validation
        (11, [2, 4, 5]),  # in an epoch's last batch
        (14, [2, 4, 5, 6]),  # the checkpoint is between two epochs
    ]:
        assert exit_code(path, job.Signal(batch)) == -signal.SIGKILL
        assert steps(path) == committed
    # Half a gradient has been accumulated when this comes.
    assert exit_code(path, job.Signal(16, signal.SIGTERM)) == 0
    assert steps(path)[-1] == 9

    assert bits(job.train(path)[0].state_dict()) == calm[1]
    assert history(path) == history(calm[0])
    with lastgood.open(path, readonly=True) as run:
        assert [attempt.difference for attempt in run.attempts()] == [None] * 6
        assert all(attempt.repeated for attempt in run.attempts()[1:3])


def test_attaching_does_not_change_the_training(calm):
    assert bits(job.fit(job.make_trainer(enable_checkpointing=False)).state_dict()) == calm[1]


def test_steps_are_finished_updates(calm):
    logged = {name: [step for step, _ in values] for name, values in history(calm[0]).items()}
    assert logged["loss_step"] == logged["lr-AdamW"] == list(range(1, 19))
    assert logged["loss_epoch"] == [6, 12, 18]
    assert logged["val_loss"] == [2, 4, 8, 10, 14, 16]
    assert steps(calm[0]) == [2, 4, 5, 6, 8, 10, 12, 14, 15, 16, 18]
    with lastgood.open(calm[0], readonly=True) as run:
        assert run.load()["lightning"]["hyper_parameters"] == {"size": "Size.TINY", "corpus": "corpus.txt"}


def test_a_finished_run_is_only_loaded(calm, tmp_path):
    with lastgood.open(calm[0], readonly=True) as run:
        path = run.fork(tmp_path / "run")
    assert bits(job.train(path)[0].state_dict()) == calm[1]
    assert (steps(path), history(path)) == (steps(calm[0]), history(calm[0]))
    assert [entry.name for entry in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("interval", [1.0, 3])
@pytest.mark.kills
def test_a_higher_max_steps_goes_on_exactly(interval):
    limits = {"max_epochs": None, "val_check_interval": interval}
    expected = bits(job.train("calm", max_steps=15, **limits)[0].state_dict())
    for max_steps in 5, 6, 12, 15:
        model, _ = job.train("run", max_steps=max_steps, **limits)
        assert steps("run")[-1] == max_steps
    assert bits(model.state_dict()) == expected
    assert history("run")["val_loss"] == history("calm")["val_loss"]


def test_a_request_to_stop_commits_and_returns(calm):
    for batch, step in (5, 3), (11, 6):
        stop = job.Signal(batch, signal.SIGUSR1)
        assert job.train("run", stop, options={"handle_signals": True}, min_epochs=3)[1].stopped
        assert steps("run")[-1] == step
    model, attached = job.train("run")
    assert not attached.stopped
    assert (bits(model.state_dict()), history("run")) == (calm[1], history(calm[0]))


def test_no_commit_splits_a_gradient_that_is_accumulated_by_hand():
    def train(path, *callbacks):
        trainer = job.make_trainer(*callbacks, max_epochs=2, accumulate_grad_batches=1)
        attach(trainer, path, handle_signals=True)
        return bits(job.fit(trainer, kind=job.ManualModel).state_dict())

    train("run", job.Signal(11, signal.SIGUSR1))
    assert steps("run") == [2, 4, 6]
    assert train("run") == train("calm")


def test_a_run_that_stopped_early_stays_stopped():
    for _ in range(2):
        job.train("run", EarlyStopping("val_loss", min_delta=100, patience=1))
        assert steps("run") == [2, 4]


def test_ckpt_path_names_the_checkpoints_of_the_run(calm, tmp_path):
    files = ModelCheckpoint(tmp_path / "files", monitor="val_loss", save_last=True)
    with lastgood.open("run", keep_last=2, keep_best=("val_loss", "min")) as run:
        trainer = job.make_trainer(files)
        attach(trainer, run)
        model = job.fit(trainer, ckpt_path="last")
        best, loss = min(history("run")["val_loss"], key=lambda pair: pair[1])
        assert run.steps() == sorted({best, 16, 18})
        assert len(list((tmp_path / "files").iterdir())) == 2
        for path in "best", f"lastgood:{best}", files.best_model_path:
            result = trainer.validate(model, job.validation(), ckpt_path=path, verbose=False, weights_only=False)
            assert result == [{"val_loss": loss}]
            assert bits(model.state_dict()) == bits(run.load(best)["model"]) != calm[1]
        trainer.validate(model, job.validation(), ckpt_path="last", verbose=False)
        assert bits(model.state_dict()) == calm[1]
        assert history("run")["val_loss"] == history(calm[0])["val_loss"]
        assert bits(job.fit(trainer, ckpt_path="best").state_dict()) == calm[1]
        assert run.attempts()[-1].resumed_from == best
        with pytest.raises(lastgood.UsageError, match="names no checkpoint"):
            job.fit(trainer, ckpt_path="lastgood:newest")


def test_a_file_only_starts_a_run():
    trainer = job.make_trainer(max_epochs=1, enable_checkpointing=False)
    job.fit(trainer)
    trainer.save_checkpoint("old.ckpt")
    for max_epochs in 2, 3:
        trainer = job.make_trainer(max_epochs=max_epochs)
        attach(trainer, "run")
        job.fit(trainer, ckpt_path="old.ckpt", weights_only=False)
    with lastgood.open("run", readonly=True) as run:
        assert run.steps() == [8, 10, 12, 14, 16, 18]
        assert run.attempts()[-1].resumed_from == 12


def test_a_plain_loader_is_warned_of_and_is_exact_between_epochs():
    def train(path, max_epochs):
        trainer = job.make_trainer(max_epochs=max_epochs)
        attach(trainer, path)
        with pytest.warns(lastgood.RunWarning, match="DataLoader does not save its place"):
            return bits(job.fit(trainer, DataLoader(job.Tokens(22, shift=False), 2, shuffle=True)).state_dict())

    train("run", 1)
    assert train("run", 2) == train("calm", 2)


def test_a_trial_leaves_the_run_alone():
    trainer = job.make_trainer(fast_dev_run=True)
    attach(trainer, "run")
    job.fit(trainer)
    assert (steps("run"), history("run")) == ([], {})


def test_what_cannot_work_is_refused():
    def refused(match, trainer, run="run", **options):
        with pytest.raises(lastgood.UsageError, match=match):
            attach(trainer, run, **options)

    class OwnFiles(SingleDeviceStrategy):
        def save_checkpoint(self, checkpoint, filepath, storage_options=None):
            torch.save(checkpoint, filepath)

    refused("OwnFiles writes", job.make_trainer(strategy=OwnFiles()))
    refused("takes a lightning.Trainer", torch.nn.Identity())
    refused("a run or its path", job.make_trainer(), None)
    refused("commit_every", job.make_trainer(), commit_every=0)
    with lastgood.open("run") as run:
        refused("keep_last", job.make_trainer(), run, keep_last=1)
        refused("pass the run's path", job.make_trainer(strategy="ddp", devices=2), run)
        trainer = job.make_trainer()
        attach(trainer, run)
        refused("already", trainer)
        with pytest.raises(lastgood.UsageError, match="tune before"):
            Tuner(trainer).lr_find(job.Model(), job.validation())
        run.commit(1, {"weights": torch.ones(1)})
        trainer = job.make_trainer()
        attach(trainer, run)
        with pytest.raises(lastgood.MismatchError, match="lightning"):
            job.fit(trainer)


def test_a_mismatch_advises_only_what_fit_takes():
    with lastgood.open("run") as run:
        run.commit(1, {"model": torch.nn.Linear(1, 1)})
    with pytest.raises(lastgood.MismatchError, match="give it a new run") as caught:
        job.train("run")
    assert "strict" not in str(caught.value)


def test_wrong_paths_and_gauges_are_refused():
    for path, options, message in ("a\0b", {}, "NUL"), ("memory://b/x", {}, "URL"), ("run", {"gauges": 3}, "gauges"):
        with pytest.raises(lastgood.UsageError, match=message):
            attach(job.make_trainer(), path, **options)


def test_sigterm_reaches_lightning_the_run_and_the_programs_handler():
    seen = []
    before = signal.signal(signal.SIGTERM, handler := lambda number, _: seen.append(number))
    try:
        assert job.train("run", job.Signal(5, signal.SIGTERM), options={"handle_signals": True})[1].stopped
        assert (seen, steps("run")[-1]) == ([signal.SIGTERM], 3)
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize("folder", ["files", None])
def test_a_last_file_that_a_new_run_leaves_unread_is_named(folder):
    def fit(path, **arguments):
        trainer = job.make_trainer(ModelCheckpoint(folder, save_last=True), max_epochs=1)
        if path:
            attach(trainer, path)
        job.fit(trainer, **arguments)
        return trainer.global_step

    fit(None)
    with pytest.warns(lastgood.RunWarning, match=rf"starts at step 0.*{folder or 'checkpoints'}/last\.ckpt"):
        fit("run", ckpt_path="last")
    # A real resume does not warn, and nor does a start that Lightning would make from nothing too.
    assert fit("run", ckpt_path="last") == fit("other") == 6


def test_a_requeued_jobs_file_that_a_new_run_leaves_unread_is_named(tmp_path, monkeypatch):
    (tmp_path / "hpc_ckpt_1.ckpt").touch()
    trainer = job.make_trainer(max_steps=1)
    attach(trainer, "run")
    monkeypatch.setattr(SLURMEnvironment, "detect", lambda: True)
    with pytest.warns(lastgood.RunWarning, match=r"starts at step 0.*hpc_ckpt_1\.ckpt"):
        job.fit(trainer)
