"""Scalars in and out, against TensorBoard's own writer and reader."""

import json
import math

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.scalar.metadata import create_summary_metadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto
from torch.utils.tensorboard import SummaryWriter


def points(run, name):
    steps, values = run.scalars(name)
    return list(zip(steps.tolist(), values.tolist(), strict=True))


def read_by_tensorboard(path):
    events = EventAccumulator(str(path), size_guidance={"scalars": 0}, purge_orphaned_data=False).Reload()
    return {name: events.Scalars(name) for name in events.Tags()["scalars"]}


def test_what_torch_writes_imports(run, tmp_path):
    with SummaryWriter(tmp_path / "logs") as writer:
        writer.add_scalar("plain", 0.5, 1)
        writer.add_scalar("single", 0.25, 2, new_style=True)
        writer.add_scalar("double", 0.1, 3, new_style=True, double_precision=True)
        writer.add_scalars("loss", {"train": 1.0, "eval": math.inf}, 4)
        writer.add_pr_curve("precision", np.array([0, 1]), np.array([0.2, 0.9]), 1)
    with pytest.warns(Warning, match='skipped 1 value of a kind that a run does not hold .*"precision"'):
        run.import_file(tmp_path / "logs")
    names = ["plain", "single", "double", "loss_train/loss", "loss_eval/loss"]
    assert [points(run, name) for name in names] == [[(1, 0.5)], [(2, 0.25)], [(3, 0.1)], [(4, 1.0)], [(4, math.inf)]]


def test_a_restart_purges_only_its_own_folder(run, tmp_path):
    for folder, steps, value, purge in [("eval", [4], 9, None), ("train", [1, 2, 3, 4], 1, None), ("train", [2], 2, 2)]:
        with SummaryWriter(tmp_path / "logs" / folder, purge_step=purge) as writer:
            for step in steps:
                writer.add_scalar("loss", value, step)
    run.import_file(tmp_path / "logs")
    assert (points(run, "train/loss"), points(run, "eval/loss")) == ([(1, 1), (2, 2)], [(4, 9)])


def test_tensors_are_scalars_once_their_tag_is_declared(run, tmp_path):
    tensors = [make_tensor_proto(np.array(3, dtype)) for dtype in ["f2", "f4", "f8", "i4", "i8"]]
    tensors.append({"dtype": "DT_FLOAT", "tensor_content": np.float32(3).tobytes()})
    with open(tmp_path / "events.out.tfevents.1.v2", "wb") as file:
        for step, tensor in enumerate(tensors):
            metadata = None if step else create_summary_metadata("", "")
            summary = Summary(value=[{"tag": "loss", "tensor": tensor, "metadata": metadata}])
            RecordWriter(file).write(Event(step=step, summary=summary).SerializeToString())
    run.import_file(file.name)
    assert points(run, "loss") == [(step, 3) for step in range(6)]


def test_a_file_cut_by_a_crash_imports_with_a_warning(run, tmp_path):
    with SummaryWriter(tmp_path / "logs") as writer:
        for step in range(3):
            writer.add_scalar("loss", step, step, walltime=1_700_000_000.5 + step)
    [file] = (tmp_path / "logs").iterdir()
    file.write_bytes(file.read_bytes()[:-7])
    with pytest.warns(Warning, match="cut short"):
        run.import_file(file)
    run.export(tmp_path / "out.tfevents")
    events = read_by_tensorboard(tmp_path / "out.tfevents")["loss"]
    assert [(e.step, e.value, e.wall_time) for e in events] == [(0, 0, 1_700_000_000.5), (1, 1, 1_700_000_001.5)]


@pytest.mark.parametrize(("target", "format"), [("board", "tensorboard"), ("board/events.out.tfevents.1", None)])
def test_tensorboard_reads_each_step_of_a_resumed_run_once(run, tmp_path, target, format):
    values = [0.0, 1.5, math.nan, math.inf, -math.inf]
    run.log(0, {"loss": values[0]})
    run.commit(0, {"weights": np.zeros(1)})
    for step in range(1, 8):
        run.log(step, {"loss": (values + values)[step]})
    run.resume({"weights": np.zeros(1)})
    for step in range(1, 5):
        run.log(step, {"loss": values[step]})
    (tmp_path / "board").mkdir()
    for _ in range(2):
        run.export(tmp_path / target, format=format)
    events = read_by_tensorboard(tmp_path / "board")["loss"]
    assert [event.step for event in events] == [0, 1, 2, 3, 4]
    np.testing.assert_array_equal([event.value for event in events], values)


def test_pythons_json_goes_in_and_strict_json_comes_out(run, tmp_path):
    rows = [{"step": step, "loss": loss} for step, loss in enumerate([0.1, math.nan, -math.inf])]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run.import_file(tmp_path / "in.jsonl")
    run.export(tmp_path / "out.jsonl")
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [json.loads(line, parse_constant=pytest.fail)["value"] for line in lines] == [0.1, "NaN", "-Infinity"]
