"""Tune a LoRA adapter with TRL's SFTTrainer, and export it without the trainer.

    python examples/trl_lora.py runs/sft [--model distilbert/distilgpt2]

Kill it at any moment and run it again: it ends with the same adapter as a run that was left alone. Any other subclass
of Trainer is joined with lastgood's in the same way, and a PEFT model needs nothing more.
"""

import argparse

import datasets
import peft
import transformers
import trl

import lastgood.transformers


class SFTTrainer(lastgood.transformers.Trainer, trl.SFTTrainer):  # type: ignore[misc]
    """lastgood's class comes first."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", default="runs/sft", help="the run's folder")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()

    sums = [f"{a} plus {b} is {a + b}." for a in range(20) for b in range(20)]
    transformers.set_seed(0)
    SFTTrainer(
        model=args.model,
        args=trl.SFTConfig(f"{args.run}-out", max_steps=args.steps, save_steps=10, learning_rate=1e-3, bf16=False),
        train_dataset=datasets.Dataset.from_dict({"text": sums}),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM"),
        run=args.run,
    ).train()
    with lastgood.open(args.run, readonly=True) as run:
        run.export(f"{args.run}-adapter", key="model")
    print(f"PeftModel.from_pretrained loads {args.run}-adapter")


if __name__ == "__main__":
    main()
