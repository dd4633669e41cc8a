"""Samplers, streams, `resumable`, skips, and the record of each step's batch."""

import itertools
import random

import pytest
import torch
from data_sources import SAMPLES, SOURCES, Augmented, InPlace, Saved, generate, hugging_face, index_of, make
from hypothesis import given, settings
from hypothesis import strategies as st
from test_loader import draws, plain, take
from test_ranks import command
from torch.utils import data

import lastgood
from lastgood.torch import Loader, resumable


def indices(batches):
    return [index_of(sample) for batch in batches for sample in batch]


def restored(make_loader, batches, **options):
    first, second = make_loader(), make_loader(**options)
    take(first, batches)
    second.load_state_dict(first.state_dict())
    return first, second


@pytest.mark.parametrize("name", SOURCES)
def test_it_resumes_at_every_batch_and_goes_back_and_leaves_the_trainers_generators_alone(tmp_path, name):
    loader = make(name, tmp_path)
    with torch.random.fork_rng():
        before = random.getstate(), torch.get_rng_state()
        states, batches = zip(*[(loader.state_dict(), next(loader)) for _ in range(70)], strict=True)
        assert random.getstate() == before[0] and torch.equal(torch.get_rng_state(), before[1])
    for place in range(66):
        # Only a new object has the first order of a list that is shuffled in place.
        again = make(name, tmp_path) if place % 2 or name == "in place" else loader
        draws()
        again.load_state_dict(states[place])
        assert take(again, 4) == list(batches[place : place + 4])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 300), st.integers(0, 120), st.integers(1, 40), st.integers(0, 60))
def test_the_shuffle_buffer_gives_each_sample_once_and_resumes_anywhere(count, size, batch, place):
    def make_loader():
        return Loader(Saved(count), batch, shuffle_buffer=size, collate_fn=list)

    assert sorted(indices(make_loader())) == list(range(count))
    first, second = restored(make_loader, place)
    assert take(second, 12) == take(first, 12)


def test_the_shuffle_buffer_mixes_over_its_size_and_anew_in_each_epoch():
    loader = Loader(Saved(5000), 100, shuffle_buffer=300, collate_fn=list)
    one, two = indices(loader), indices(loader)
    moves = sorted(abs(place - index) for place, index in enumerate(one))
    assert one != two and moves[2500] > 75 and moves[-1] < 600


class Counted(Saved):
    reads = itertools.count()

    def __iter__(self):
        for sample in super().__iter__():
            next(Counted.reads)
            yield sample


@pytest.mark.parametrize("batches", [100, 3000])
def test_a_source_that_saves_its_place_is_read_again_only_as_far_as_the_buffer_reaches(batches, capsys):
    first, second = restored(lambda: Loader(Counted(10**9), 8, shuffle_buffer=300, collate_fn=list), batches)
    before = next(Counted.reads)
    batch = next(second)
    assert next(Counted.reads) - before < 2 * 300
    assert batch == next(first) and capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("source", "reason"),
    [(lambda: generate, "it has no state_dict"), (lambda: hugging_face(shuffles=True), "does not bring it back")],
)
def test_a_slow_resume_says_how_to_avoid_it(capsys, source, reason):
    first, second = restored(lambda: Loader(source(), 3, collate_fn=list), 9)
    assert next(second) == next(first)
    assert reason in (said := capsys.readouterr().err) and "shuffle_buffer" in said


def test_a_long_way_back_shows_a_bar(capsys, monkeypatch):
    monkeypatch.setattr("lastgood.torch._sources.reading._FIRST_REPORT_SECONDS", 0)
    next(restored(lambda: Loader(generate, 3), 9)[1])
    assert "] 16 of 32" in capsys.readouterr().err


def test_other_data_than_before_draws_a_warning():
    rows = [{"text": str(index), "pixels": torch.full((3, 64, 64), float(index))} for index in range(200)]
    _, stream = restored(lambda: Loader(lambda: iter(rows), 4), 30)
    rows[7]["pixels"] += 1
    with pytest.warns(lastgood.RunWarning, match="the stream gave other samples"):
        next(stream)
    _, sampled = restored(lambda start=0: Loader(range(99), 4, sampler=range(start, 50)), 3, start=1)
    with pytest.warns(lastgood.RunWarning, match="the sampler gave other indices"):
        next(sampled)


def test_another_number_of_workers_keeps_the_epoch_exact():
    def make_loader(workers=2, divides=False):
        return Loader(Saved(by_worker=divides), 3, shuffle_buffer=5, collate_fn=list, num_workers=workers)

    first, second = restored(make_loader, 4, workers=0)
    assert take(second, 30) == take(first, 30)
    for before, now in [(2, 3), (2, 0), (0, 2)]:
        first, second = restored(lambda workers=before: make_loader(workers, True), 4, workers=now)
        with pytest.warns(lastgood.RunWarning, match="To stay exact, epoch 0 goes on"):
            assert list(second) == list(first)
        assert sorted(indices(second)) == list(range(SAMPLES))


def test_a_source_whose_state_outlasts_the_epoch_still_gives_whole_epochs():
    class Sticky(Saved):
        start = 0

        def __iter__(self):
            for index in range(self.start, SAMPLES):
                self.next = index + 1
                yield [index]

        def load_state_dict(self, state):
            self.start = self.next = state["next"]

    _, loader = restored(lambda: Loader(Sticky(), 4, collate_fn=list), 10)
    assert [len(indices(loader)) for _ in range(3)] == [SAMPLES - 40, SAMPLES, SAMPLES]


def test_a_source_with_its_own_generator_differs_by_epoch_and_resumes():
    class Own:
        def __init__(self):
            self.generator = random.Random(1)

        def __iter__(self):
            return iter(self.generator.sample(range(30), 30))

    first, second = restored(lambda: Loader(Own(), 10, collate_fn=list), 4)
    assert (batches := take(first, 8)) == take(second, 8) and batches[2:5] != batches[5:]


def test_a_generator_object_resumes_in_its_one_epoch():
    first, second = restored(lambda: Loader(generate(), 4, num_workers=2, collate_fn=list), 7)
    assert list(second) == list(first)
    with pytest.raises(lastgood.UsageError, match="give the Loader the generator's function"):
        next(second)


@pytest.mark.parametrize("arguments", [{"dataset": lambda: iter(())}, {"dataset": range(3), "sampler": []}])
def test_an_empty_epoch_is_an_error_and_no_endless_loop(arguments):
    for ask in (next, list):
        with pytest.raises(lastgood.UsageError, match="has no batch"):
            ask(Loader(**arguments))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_from_a_stream_leaves_the_place_as_it_was(tmp_path, workers):
    def flaky():
        for index in range(64):
            if index == 40 and not (tmp_path / "mended").exists():
                raise ConnectionError
            yield [index]

    loader, seen = Loader(flaky, 4, num_workers=workers, collate_fn=list), []
    with pytest.raises(ConnectionError):
        seen.extend(loader)
    (tmp_path / "mended").touch()
    assert indices([*seen, *loader]) == list(range(64))


def test_a_sampler_loads_no_skipped_sample_and_can_be_changed_between_epochs():
    loaded = []

    class Noted(Augmented):
        def __getitem__(self, index):
            return loaded.append(index) or index

    _, loader = restored(lambda: Loader(Noted(), 4, sampler=InPlace()), 37)
    loaded.clear()
    assert next(loader).tolist() == loaded == list(loader.last_batch.indices)

    loader = Loader(range(4), 4, sampler=data.WeightedRandomSampler([1, 0, 0, 0], 20), num_workers=2)
    for index in range(3):
        loader.sampler.weights = torch.eye(4).double()[index]
        assert torch.cat(list(loader)).tolist() == [index] * 20


def test_ranks_that_are_given_by_number_share_a_stream():
    parts = [indices(Loader(generate, 4, rank=rank, world_size=3, collate_fn=list)) for rank in range(3)]
    assert sorted(itertools.chain(*parts)) == list(range(SAMPLES))


DATALOADERS = {
    "in order": lambda: data.DataLoader(range(10), 4, drop_last=True),
    "shuffled": lambda: data.DataLoader(range(10), 4, shuffle=True, num_workers=1, persistent_workers=True),
    "sampler": lambda: data.DataLoader(range(10), 2, sampler=data.SubsetRandomSampler([1, 3, 5])),
    "batch sampler": lambda: data.DataLoader(range(10), batch_sampler=[[1], [4, 5, 6]]),
    "unbatched": lambda: data.DataLoader(torch.arange(6).view(3, 2), batch_size=None),
    "stream": lambda: data.DataLoader(Saved(10), 4, collate_fn=lambda samples: torch.tensor(indices([samples]))),
}


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("kind", DATALOADERS)
def test_resumable_keeps_what_a_dataloader_gives_and_a_bare_one_is_refused(tmp_path, kind, prepared):
    from accelerate import Accelerator

    dataloader = Accelerator(cpu=True).prepare(DATALOADERS[kind]()) if prepared else DATALOADERS[kind]()
    ours, theirs = list(resumable(dataloader)), list(DATALOADERS[kind]())
    assert list(map(len, ours)) == list(map(len, theirs))
    assert sorted(torch.cat(ours).tolist()) == sorted(torch.cat(theirs).tolist())
    assert (torch.cat(ours).tolist() == list(range(10))) == (kind == "stream")
    with lastgood.open(tmp_path) as run, pytest.raises(lastgood.UsageError, match=r"lastgood\.torch\.resumable\("):
        run.commit(1, {"loader": dataloader})


def test_a_prepared_loaders_batches_come_on_its_device():
    from accelerate.data_loader import prepare_data_loader

    prepared = prepare_data_loader(DATALOADERS["in order"](), torch.device("meta"), put_on_device=True)
    assert next(resumable(prepared)).is_meta


def test_each_steps_batches_are_named_without_watch_in_a_few_bytes(tmp_path):
    def train(path, in_state):
        loader, seen = plain(100_000, 32, seed=2**63 + 5), {}
        with lastgood.open(path) as run:
            run.resume({"loader": loader} if in_state else {})
            for step in range(1, 20_001):
                next(loader)
                seen[step] = vars(loader.last_batch) | {"indices": list(loader.last_batch.indices)}
                run.log(step, {"loss": 1.0 if step < 19_000 else float("nan")})
        return seen, (path / "journal").stat().st_size + sum(it.stat().st_size for it in path.glob("packs/*"))

    (seen, size), (_, bare) = train(tmp_path / "run", True), train(tmp_path / "bare", False)
    assert size - bare < 20_000 * 16
    with lastgood.open(tmp_path / "run", readonly=True) as run:
        assert run.scalar_names() == ["loss"]
        assert all(run.batches(step) == [seen[step]] for step in (1, 3125, 3126, 20_000))
    assert '"epoch": 6, "position": 249' in command("replay", tmp_path / "run")[1]


def test_steps_that_accumulate_or_log_rarely_or_raise_get_their_batches(tmp_path):
    loader = Loader(generate, 1)
    with pytest.raises(ZeroDivisionError), lastgood.open(tmp_path) as run:
        run.resume({"loader": loader})
        for step in range(1, 8):
            take(loader, 2)
            if step % 3 == 0:
                run.log(step, {"loss": 1.0})
        raise ZeroDivisionError
    with lastgood.open(tmp_path, readonly=True) as run:
        found = [[batch["position"] for batch in run.batches(step)] for step in range(1, 8)]
    assert found == [[2 * step, 2 * step + 1] for step in range(7)]


@pytest.mark.parametrize("name", ["indexed", "weighted", "saved"])
def test_a_skip_is_repeated_by_a_resume_and_by_a_fork_and_is_not_blamed(tmp_path, name):
    def train(path, skips):
        loader = Loader(Augmented(), 3, collate_fn=list) if name == "indexed" else make(name, tmp_path)
        state, seen = {"loader": loader}, []
        with lastgood.open(tmp_path / path) as run:
            for step in range(run.resume(state) + 1, 31):
                if step in skips:
                    loader.skip(skips[step])
                seen.append(next(loader)[0][1])
                run.log(step, {"loss": seen[-1]})
                if step == 10:
                    run.commit(step, state)
            return seen, run.attempts()[-1].repeated

    whole = train("run", {})[0][10:]
    skipped, _ = train("run", {20: 4})
    assert skipped[:16] == whole[:9] + whole[13:]
    assert train("run", {}) == train("run", {20: 4}) == (skipped, 20)
    command("gc", tmp_path / "run", "--abandoned")
    command("fork", tmp_path / "run", tmp_path / "fork")
    assert train("fork", {})[0] == skipped
    assert train("run", {20: 0})[0] == train("run", {})[0] == whole
