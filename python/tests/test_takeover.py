"""Taking over a stock trainer's job, subclasses of `Trainer`, and getting models out again."""

import json
import runpy

import peft
import pytest
import torch
import transformers
from jobs import history
from test_ranks import assert_equal, command
from transformers_job import After, build, digest

import lastgood
from lastgood.transformers import Trainer


class PreemptedError(Exception):
    pass


def preempt():
    raise PreemptedError


def gpt2():
    shape = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape, bos_token_id=0, eos_token_id=0))


def mixtral():
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(vocab_size=32, num_hidden_layers=1, num_local_experts=2, **shape)
    return transformers.MixtralForCausalLM(config)


def neox():
    shape = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    return transformers.GPTNeoXForCausalLM(transformers.GPTNeoXConfig(vocab_size=32, **shape))


def vit():
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    return transformers.ViTForImageClassification(transformers.ViTConfig(image_size=8, patch_size=4, **shape))


def lora():
    return peft.get_peft_model(gpt2(), peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True))


def trainer_of(make, folder, run=None, *callbacks):
    like = build(folder)
    torch.manual_seed(0)
    data = {"train_dataset": like.train_dataset, "eval_dataset": like.eval_dataset, "callbacks": list(callbacks)}
    return Trainer(make(), like.args, **data, run=run) if run else transformers.Trainer(make(), like.args, **data)


@pytest.mark.parametrize("make", [gpt2, lora, mixtral])
def test_a_stock_folder_is_taken_over_once_and_ends_with_the_stock_bits(tmp_path, make):
    stock, folder, run = trainer_of(make, tmp_path), str(tmp_path / "out" / "checkpoint-9"), tmp_path / "run"
    stock.train()
    with pytest.raises(PreemptedError):
        trainer_of(make, tmp_path, run, After(13, preempt)).train(resume_from_checkpoint=folder)
    ours = trainer_of(make, tmp_path, run)
    ours.train(resume_from_checkpoint=folder)
    assert digest(ours.model) == digest(stock.model)
    with lastgood.open(run, readonly=True) as reader:
        assert [attempt.resumed_from for attempt in reader.attempts()][-2:] == [9, 12]
    losses = [(entry["step"], entry["loss"]) for entry in stock.state.log_history if "loss" in entry]
    # The folder lacks the running average, in the stock trainer too, so the first loss after it differs.
    assert [it for it in history(run)["loss"] if it[0] != 10] == [it for it in losses if it[0] != 10]


def test_a_folder_that_cannot_go_on_exactly_is_refused(tmp_path):
    build(tmp_path, max_steps=3).train()
    (tmp_path / "out" / "checkpoint-3" / "optimizer.pt").unlink()
    for name, cause in [("checkpoint-3", "lacks optimizer.pt"), ("checkpoint-4", "is not a folder")]:
        with pytest.raises(lastgood.Error, match=cause):
            build(tmp_path, tmp_path / "run").train(resume_from_checkpoint=tmp_path / "out" / name)


@pytest.mark.parametrize("imported_first", [True, False])
def test_tensorboards_history_joins_the_trainers_curves(tmp_path, imported_first):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path / "board") as writer:
        writer.add_scalar("train/loss", 5.0, 1)
        writer.add_scalar("eval/loss", 6.0, 1)
    build(tmp_path, max_steps=3).train()
    for imports in (imported_first, not imported_first):
        if imports:
            assert command("import", tmp_path / "run", tmp_path / "board")[0] == 0
        else:
            build(tmp_path, tmp_path / "run").train(resume_from_checkpoint=tmp_path / "out" / "checkpoint-3")
    curves = history(tmp_path / "run")
    assert (curves["loss"][0], curves["loss"][-1][0], curves["eval_loss"][0]) == ((1, 5.0), 18, (1, 6.0))


def test_a_damaged_newest_checkpoint_sends_the_loop_to_the_one_before(tmp_path):
    def wide(*arguments):
        return trainer_of(lambda: transformers.GPT2LMHeadModel(config), tmp_path, *arguments)

    config = gpt2().config
    config.vocab_size = 5000
    (calm := wide(tmp_path / "calm")).train()
    with pytest.raises(PreemptedError):
        wide(tmp_path / "run", After(10, preempt)).train()
    pack = max(
        (it for it in tmp_path.glob("run/packs/*") if it.stat().st_size > 100_000), key=lambda it: it.stat().st_mtime_ns
    )
    pack.write_bytes(bytes(50_000) + pack.read_bytes()[50_000:])
    with pytest.warns(lastgood.RunWarning, match="skipped the checkpoint of step 9"):
        (resumed := wide(tmp_path / "run")).train()
    assert digest(resumed.model) == digest(calm.model)


def test_trls_trainer_repeats_its_counters(tmp_path):
    import datasets
    import tokenizers
    import trl

    class Sft(Trainer, trl.SFTTrainer):
        pass

    def train(run, *callbacks):
        torch.manual_seed(0)
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"end": 0}, unk_token="end"))
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end", pad_token="end")
        quiet = {"use_cpu": True, "bf16": False, "disable_tqdm": True, "report_to": "none", "max_length": 8}
        args = trl.SFTConfig(
            str(tmp_path), per_device_train_batch_size=2, max_steps=9, save_steps=3, logging_steps=2, **quiet
        )
        rows = datasets.Dataset.from_dict({"input_ids": torch.randint(32, (20, 8)).tolist()})
        lora = peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True)
        trainer = Sft(
            gpt2(),
            args,
            train_dataset=rows,
            processing_class=tokenizer,
            peft_config=lora,
            callbacks=list(callbacks),
            run=run,
        )
        trainer.train()
        return digest(trainer.model), history(run)["num_tokens"], history(run)["mean_token_accuracy"]

    with pytest.raises(PreemptedError):
        train(tmp_path / "run", After(5, preempt))
    assert train(tmp_path / "run") == train(tmp_path / "calm")


def test_an_offloaded_model_is_refused_at_the_start(tmp_path):
    import accelerate

    gpt2().save_pretrained(tmp_path / "model")
    places = {
        "transformer.h": "disk",
        **dict.fromkeys(["transformer.wte", "transformer.wpe", "transformer.ln_f", "lm_head"], "cpu"),
    }
    loaded = transformers.GPT2LMHeadModel.from_pretrained(
        tmp_path / "model", device_map=places, offload_folder=tmp_path
    )
    for model in (loaded, accelerate.cpu_offload(gpt2(), torch.device("cpu"))):
        with pytest.raises(lastgood.UsageError, match="is offloaded"):
            Trainer(model, build(tmp_path, eval_strategy="no").args, run=tmp_path / "run")


@pytest.mark.parametrize("make", [mixtral, neox, vit])
def test_a_models_own_folder_loads_into_it_and_comes_out_again(tmp_path, make):
    (saved := make()).save_pretrained(tmp_path / "in")
    with lastgood.open(tmp_path / "run") as run:
        run.import_file(tmp_path / "in", key="model")
        run.load(into={"model": (model := make())})
        assert_equal(model.state_dict(), saved.state_dict())
        run.commit(1, {"model": model})
    assert command("export", tmp_path / "run", tmp_path / "new" / "out", "--key", "model")[0] == 0
    assert_equal(type(model).from_pretrained(tmp_path / "new" / "out").state_dict(), saved.state_dict())


def test_an_adapter_comes_out_as_a_folder_without_the_trainer(tmp_path):
    (trainer := trainer_of(lora, tmp_path, tmp_path / "run")).train()
    with lastgood.open(tmp_path / "run", readonly=True) as run:
        run.export(tmp_path / "adapter", key="model")
        with pytest.raises(lastgood.NotFoundError, match="no config for 'optimizer'"):
            run.export(tmp_path / "other", key="optimizer")
    assert {it.name for it in (tmp_path / "adapter").iterdir()} == {"adapter_config.json", "adapter_model.safetensors"}
    assert json.loads((tmp_path / "adapter" / "adapter_config.json").read_text())["r"] == 2
    torch.manual_seed(0)
    assert digest(peft.PeftModel.from_pretrained(gpt2(), tmp_path / "adapter")) == digest(trainer.model)


@pytest.mark.example("accelerate_loop.py")
def test_the_accelerate_example_resumes_to_the_same_loss(example, tmp_path, monkeypatch, capsys):
    def train(path):
        monkeypatch.setattr("sys.argv", ["example", str(tmp_path / path)])
        runpy.run_path(str(example), run_name="__main__")
        return capsys.readouterr().out

    calm = train("calm")
    with lastgood.open(tmp_path / "calm", readonly=True) as run:
        run.fork(tmp_path / "fork", 900)
    assert train("fork") == calm and calm.startswith("loss")
