"""Enums and subclasses of dict, which are restored without importing or running anything that a run names."""

import enum
import gc
from collections import UserDict

import numpy as np
import pytest

import lastgood
from lastgood._state import adapters, read_tensor

Phase = enum.Enum("Phase", {"WARM": 0, "MAIN": (1, 2)})
Level = enum.IntEnum("Level", {"LOW": 0, "HIGH": 1})
Access = enum.Flag("Access", "READ WRITE RUN")


class Attributes(dict):
    __getattr__ = dict.__getitem__


class Encoding(UserDict):
    pass


def test_members_come_back_as_themselves(run):
    members = [Phase.WARM, Phase.MAIN, Level.LOW, Access.READ | Access.RUN, Access(0)]
    run.commit(1, {"phase": Phase.MAIN, "all": members, "by": {Level.HIGH: 1}})
    run.resume(state := {"phase": Phase.WARM, "all": [], "by": {}})
    for found in state, run.load():
        assert repr(found) == repr({"phase": Phase.MAIN, "all": members, "by": {Level.HIGH: 1}})


def test_an_enum_that_moved_or_is_gone(run):
    run.commit(1, {"mode": enum.Enum("Mode", {"A": "a", "B": "b"}, module="gone").B})
    gc.collect()
    moved = enum.Enum("Mode", "A B", module="elsewhere")
    run.resume(state := {"mode": moved.A})
    assert state["mode"] is moved.B
    with pytest.raises(lastgood.MismatchError, match="Mode has no member B"):
        run.resume({"mode": enum.Enum("Mode", "A").A})
    with pytest.warns(lastgood.RunWarning, match=r"gone\.Mode\.B is not defined here"):
        run.resume(state := {"mode": None})
    assert state == {"mode": "b"}


@pytest.mark.parametrize("kind", [Attributes, Encoding])
def test_a_dict_of_another_class_is_restored_in_place(run, tmp_path, kind):
    run.commit(1, {"plain": {"inner": kind(a=1, b=[2])}, "batch": kind(ids=np.arange(3))})
    inner, batch = kind(old=0), kind(ids=np.zeros(3, int))
    run.resume({"plain": {"inner": inner}, "batch": batch})
    assert inner == {"a": 1, "b": [2]} and batch["ids"].tolist() == [0, 1, 2]
    assert type(run.load()["batch"]) is dict
    with pytest.warns(lastgood.RunWarning, match=f"{kind.__name__} was restored as a dict"):
        run.resume({"plain": None, "batch": None})
    run.export(tmp_path / "batch.npz", key="batch")
    assert list(np.load(tmp_path / "batch.npz")) == ["ids"]


def test_an_object_gets_its_state_in_the_class_that_it_gave(run):
    class Counter:
        def __init__(self, count):
            self.count = count

        def state_dict(self):
            return Attributes(count=self.count)

        def load_state_dict(self, state):
            self.count = state.count

    run.commit(1, {"counter": Counter(7)})
    run.resume({"counter": (counter := Counter(0))})
    assert counter.count == 7


class Digits:
    """An immutable array of a made-up library."""

    def __init__(self, *digits):
        self.digits, self.dtype, self.shape = digits, "uint8", (len(digits),)

    def __array__(self, dtype=None, copy=None):
        return np.array(self.digits, self.dtype)


class DigitsAdapter(adapters.ArrayAdapter):
    tags = ("digits",)

    def matches(self, value):
        return isinstance(value, Digits)

    def encode(self, value, encoder, path):
        return "digits", encoder.node(np.asarray(value), path)

    def stored(self, node, sources):
        return adapters.stored_of(node[1], sources)._replace(adapter=self)

    def build(self, stored, decoder):
        return Digits(*read_tensor(stored.source, as_torch=False).tolist())


def test_one_adapter_is_enough_for_a_new_array_library(run, monkeypatch):
    with pytest.raises(lastgood.UnsupportedValueError, match="it is a Digits"):
        run.commit(1, {"pi": Digits(3, 1, 4)})
    monkeypatch.setattr(adapters, "ARRAYS", [*adapters.ARRAYS, DigitsAdapter()])
    run.commit(1, {"pi": Digits(3, 1, 4), "nested": [{"e": Digits(2, 7)}]})
    run.resume(state := {"pi": Digits(0, 0, 0), "nested": [{"e": Digits(0, 0)}]})
    for found in state, run.load():
        assert (found["pi"].digits, found["nested"][0]["e"].digits) == ((3, 1, 4), (2, 7))
    with pytest.raises(lastgood.MismatchError, match=r"uint8 \[1\] here, uint8 \[3\] in the checkpoint"):
        run.load(into={"pi": Digits(0)})
    run.record(2, {"pi": state["pi"]})
    assert run.recorded("pi").stats.max == 4
