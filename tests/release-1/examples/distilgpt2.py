"""Fine-tune distilbert/distilgpt2 with AdamW on a text file. Needs torch and transformers.

    python examples/distilgpt2.py runs/distilgpt2 --text book.txt

Kill it at any moment and run it again: it ends with the same hash as a run that was left alone.
On SIGTERM it commits the step under way and stops. Each checkpoint takes 1 GB of disk.
"""

import argparse
import hashlib
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch.utils.data import TensorDataset
from transformers import AutoModelForCausalLM, AutoTokenizer

import lastgood

MODEL = "distilbert/distilgpt2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", default="runs/distilgpt2", help="the run's folder")
    parser.add_argument("--text", help="a UTF-8 file; by default, the language reference that ships with Python")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--commit-every", type=int, default=20)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=64, help="tokens in a sample")
    args = parser.parse_args()

    text = Path(args.text).read_text("utf-8") if args.text else "\n".join(topics.values())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL).encode(text, verbose=False))
    if len(tokens) < args.length:
        parser.error(f"the text has {len(tokens)} tokens, and one sample needs {args.length}")
    loader = lastgood.torch.Loader(TensorDataset(tokens.unfold(0, args.length, args.length)), args.batch, seed=0)

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(MODEL).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)

    state = {"model": model, "optimizer": optimizer, "loader": loader}
    with lastgood.open(args.run, config=vars(args), handle_signals=True) as run:
        done = run.resume(state)
        print(f"resumed from step {done}" if done else "new run", flush=True)
        for step in range(done + 1, args.steps + 1):
            (batch,) = next(loader)
            loss = model(batch, labels=batch).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log(step, {"loss": loss})
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
            stop = run.stop_requested  # Read once: a signal may arrive between the two tests.
            if stop or step % args.commit_every == 0 or step == args.steps:
                run.commit_async(step, state)
            if stop:
                return

    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().numpy().tobytes())
    print("weights:", digest.hexdigest())


if __name__ == "__main__":
    main()
