"""Files in and out, against the libraries that own their formats."""

import argparse
import os

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import lastgood


def gpt2(seed):
    torch.manual_seed(seed)
    config = GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    return GPT2LMHeadModel(config)


def assert_same_model(found, expected):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=0)
    assert found.lm_head.weight is found.transformer.wte.weight


def test_an_exported_model_with_tied_weights_loads_strictly(run, tmp_path):
    model = gpt2(1)
    run.commit(3, {"model": model, "optimizer": torch.optim.SGD(model.parameters())})
    for name, read in [("m.safetensors", safetensors.torch.load_file), ("m.pt", torch.load)]:
        run.export(tmp_path / name, key="model")
        fresh = gpt2(2)
        fresh.load_state_dict(read(tmp_path / name), strict=True)
        assert_same_model(fresh, model)
    with safetensors.safe_open(tmp_path / "m.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt"}


def test_from_pretrained_reads_an_export_and_then_the_shards_that_replace_it(run, tmp_path):
    for step, size in [(1, None), (2, 10_000)]:
        model = gpt2(step)
        model.config.save_pretrained(tmp_path / "out")
        run.commit(step, {"model": model})
        run.export(tmp_path / "out/model.safetensors", key="model", max_shard_size=size)
        loaded, notes = GPT2LMHeadModel.from_pretrained(tmp_path / "out", output_loading_info=True)
        assert_same_model(loaded, model)
        assert not any(notes.values())
    assert len(list((tmp_path / "out").glob("model-*.safetensors"))) > 2


@pytest.mark.parametrize("size", ["1GB", "10KB"])
def test_a_pretrained_folder_restores_though_it_omits_tied_weights(run, tmp_path, size):
    model, fresh = gpt2(1), gpt2(2)
    model.save_pretrained(tmp_path / "saved", max_shard_size=size)
    run.import_file(tmp_path / "saved", step=7, key="model")
    stored = run.load()["model"]
    assert "lm_head.weight" not in stored
    assert torch.equal(stored["transformer.wte.weight"], model.lm_head.weight)
    assert run.resume({"model": fresh}) == 7
    assert_same_model(fresh, model)

    fresh.lm_head.weight = torch.nn.Parameter(fresh.lm_head.weight.clone())
    with pytest.raises(lastgood.MismatchError, match=r"lm_head.weight'\]: missing"):
        run.load(into={"model": fresh})


def test_a_whole_state_leaves_under_its_paths_without_generators(run, tmp_path):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    model(torch.ones(2)).backward()
    optimizer.step()
    run.commit(1, {"model": model, "opt": optimizer, "rng": torch.Generator(), "pair": (1, model.bias), "n": 3})
    run.export(tmp_path / "all.npz")
    with np.load(tmp_path / "all.npz") as arrays:
        buffers = [f"opt/state/{index}/momentum_buffer" for index in (0, 1)]
        assert arrays.files == ["model/weight", "model/bias", *buffers, "pair/1"]
        assert arrays["pair/1"].tolist() == model.bias.tolist()


def test_every_type_of_safetensors_keeps_its_bits(run, tmp_path):
    names = "uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 complex64"
    names += " float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"
    tensors = {name: torch.arange(24, dtype=torch.uint8).view(getattr(torch, name)) for name in names.split()}
    safetensors.torch.save_file(tensors, tmp_path / "in.safetensors", metadata={"format": "pt"})
    run.import_file(tmp_path / "in.safetensors")
    run.export(tmp_path / "out.safetensors")
    for found in run.load(), safetensors.torch.load_file(tmp_path / "out.safetensors"):
        assert {name: x.dtype for name, x in found.items()} == {name: x.dtype for name, x in tensors.items()}
        assert all(x.view(torch.uint8).tolist() == list(range(24)) for x in found.values())


def test_arrays_keep_their_values_in_any_order_and_under_any_name(run, tmp_path):
    cube = np.arange(70 * 80 * 50).reshape(70, 80, 50)
    arrays = {
        "big": cube.astype(">f8"),
        "fortran": np.asfortranarray(cube.astype(">c8") * 1j).astype(">c8"),
        "dir/é": cube[0] % 2 == 0,
        "number": np.array(1.5, np.float16),
        "empty": np.zeros((0, 3), np.int16),
    }
    np.savez_compressed(tmp_path / "in.npz", **arrays, **{"../up": np.ones(1)})
    run.import_file(tmp_path / "in.npz", key="a/b")
    assert run.load()["a"]["b"]["../up"].tolist() == [1]
    assert sorted(os.listdir(tmp_path)) == ["in.npz", "run"]

    np.savez(tmp_path / "in.npz", **arrays)
    run.import_file(tmp_path / "in.npz", step=1)
    run.export(tmp_path / "out.npz")
    for step, (name, array) in enumerate(arrays.items(), 2):
        np.save(tmp_path / "in.npy", array)
        run.import_file(tmp_path / "in.npy", step=step)
        run.export(tmp_path / "out.npy")
        with np.load(tmp_path / "out.npz") as archive:
            found = [run.load(0)["a"]["b"][name], run.load()["in"], archive[name], np.load(tmp_path / "out.npy")]
        for one in found:
            np.testing.assert_array_equal(one, array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("array", [np.array(["a"]), np.array([{}]), np.zeros(2, "i4,f4")])
def test_an_array_that_is_not_numbers_is_refused_by_name(run, tmp_path, array):
    np.savez(tmp_path / "in.npz", good=np.ones(2), odd=array)
    with pytest.raises(lastgood.UsageError, match='array "odd"'):
        run.import_file(tmp_path / "in.npz")
    assert run.steps() == []


def test_a_stored_array_of_another_type_is_not_exported_as_bytes(run, tmp_path):
    run.commit(1, {"words": np.array(["a"])})
    with pytest.raises(lastgood.UsageError, match='cannot export "words"'):
        run.export(tmp_path / "out.npz")


def test_a_torch_save_file_resumes_model_and_optimizer(run, tmp_path):
    model, fresh = gpt2(1), gpt2(2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(1, 4, dtype=torch.long)).logits.sum().backward()
    optimizer.step()
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 4}
    torch.save(saved, tmp_path / "last.ckpt")
    run.import_file(tmp_path / "last.ckpt", step=9)
    with pytest.raises(lastgood.UsageError, match="never replaces"):
        run.import_file(tmp_path / "last.ckpt", step=9)

    state = {"model": fresh, "optimizer": torch.optim.Adam(fresh.parameters()), "epoch": 0}
    generator = torch.manual_seed(5).get_state()
    assert (run.resume(state), state["epoch"]) == (9, 4)
    assert torch.equal(torch.get_rng_state(), generator)
    assert_same_model(fresh, model)
    torch.testing.assert_close(state["optimizer"].state_dict()["state"], saved["optimizer"]["state"], rtol=0, atol=0)


def test_a_torch_save_file_runs_no_code(run, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for value, cause in [(MakesFolder(), "mkdir"), (argparse.Action([], "x"), "argparse.Action")]:
        torch.save({"args": value}, tmp_path / "in.pt")
        with pytest.raises(lastgood.UsageError, match=cause):
            run.import_file(tmp_path / "in.pt")
    os.truncate(tmp_path / "in.pt", 100)
    with pytest.raises(lastgood.UsageError, match="not a whole"):
        run.import_file(tmp_path / "in.pt")
    torch.save({}, tmp_path / "in.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(lastgood.UsageError, match="from before PyTorch"):
        run.import_file(tmp_path / "in.pt")
    assert run.steps() == [] and not (tmp_path / "made").exists()


def test_scalars_take_the_same_calls(run, tmp_path):
    run.log(2, {"loss": 0.5, "rate": 0.25})
    for name, format in [("a.csv", None), ("a.jsonl", None), ("board", "tensorboard")]:
        run.export(tmp_path / name, scalars="loss", format=format)
        with lastgood.open(tmp_path / "back" / name) as back:
            back.import_file(tmp_path / name)
            assert back.scalar_names() == ["loss"]
            assert [part.tolist() for part in back.scalars("loss")] == [[2], [0.5]]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.txt", {}, "pass format="),
        ("a.csv", {"format": "xml"}, "no format 'xml'"),
        ("a.csv", {"key": "x"}, "takes no key"),
        ("a.npz", {"scalars": "x"}, "takes no scalars"),
        ("a.pt", {"key": "y"}, "no key 'y'"),
        ("a.safetensors", {"max_shard_size": "5GB"}, "in bytes"),
    ],
)
def test_a_wrong_export_says_why_and_writes_nothing(run, tmp_path, name, options, cause):
    run.commit(1, {"x": np.ones(2)})
    with pytest.raises(lastgood.Error, match=cause):
        run.export(tmp_path / name, **options)
    assert os.listdir(tmp_path) == ["run"]
