"""Train a small GPT-2 on the bytes of a text file with Hugging Face's Trainer.

    python examples/hf_trainer.py runs/hf [--text book.txt]

Kill it at any moment and run it again: it ends with the same hash as a run that was left alone.
"""

import argparse
import hashlib
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, TrainingArguments, set_seed

from lastgood.transformers import Trainer

LENGTH = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", default="runs/hf", help="the run's folder")
    parser.add_argument("--text", type=Path, default=argparse.__file__, help="by default, the source of argparse")
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()

    text = torch.tensor(list(args.text.read_bytes()))
    rows = [{"input_ids": row, "labels": row} for row in text.unfold(0, LENGTH, LENGTH)]
    held_out = max(len(rows) // 20, 1)
    set_seed(0)
    config = GPT2Config(
        vocab_size=256, n_positions=LENGTH, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    trainer = Trainer(
        model=GPT2LMHeadModel(config),
        args=TrainingArguments(
            f"{args.run}-model",
            max_steps=args.steps,
            learning_rate=3e-3,
            logging_steps=10,
            eval_strategy="steps",
            eval_steps=50,
            save_steps=50,
            save_total_limit=2,
            load_best_model_at_end=True,
        ),
        train_dataset=rows[held_out:],
        eval_dataset=rows[:held_out],
        run=args.run,
    )
    trainer.train()
    trainer.save_model()
    weights = b"".join(weight.cpu().numpy().tobytes() for weight in trainer.model.state_dict().values())
    print(f"best loss {trainer.state.best_metric:.4f}, hash {hashlib.sha256(weights).hexdigest()[:16]}")


if __name__ == "__main__":
    main()
