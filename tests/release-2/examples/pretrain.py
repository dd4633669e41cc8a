"""Pretrain a small GPT-2 on streamed text, which is packed into rows of bytes and shuffled in a buffer.

    python examples/pretrain.py runs/pretrain [--workers 2] [FILE...]

Kill it at any moment and run it again: it ends with the same hash as a run that was left alone. It also runs under
torchrun. Without files, it reads the source of Python's standard library.
"""

import argparse
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import lastgood

LENGTH = 64


class Text(torch.utils.data.IterableDataset[torch.Tensor]):
    """Gives the files' bytes in rows. Since it saves its place, a resume does not read the epoch again."""

    def __init__(self, files: list[Path]) -> None:
        self.files, self.file, self.offset = files, 0, 0

    def __iter__(self) -> Iterator[torch.Tensor]:
        worker = torch.utils.data.get_worker_info()
        own = self.files[worker.id :: worker.num_workers] if worker else self.files
        while self.file < len(own):
            with own[self.file].open("rb") as text:
                text.seek(self.offset)
                while len(row := text.read(LENGTH)) == LENGTH:
                    # The place moves on before the row is given, so that the state is that of the next row.
                    self.offset += LENGTH
                    yield torch.tensor(list(row))
            self.file, self.offset = self.file + 1, 0
        self.file = 0

    def state_dict(self) -> dict[str, int]:
        return {"file": self.file, "offset": self.offset}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.file, self.offset = state["file"], state["offset"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", default="runs/pretrain", help="the run's folder or URL")
    parser.add_argument("files", nargs="*", type=Path, default=sorted(Path(argparse.__file__).parent.glob("*.py")))
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_intermixed_args()

    torch.manual_seed(0)
    shape = {"vocab_size": 256, "n_positions": LENGTH, "n_embd": 64, "n_layer": 2, "n_head": 2}
    model: torch.nn.Module = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0))
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    loader = lastgood.torch.Loader(Text(args.files), 16, shuffle_buffer=10_000, num_workers=args.workers)

    state = {"model": model, "optimizer": optimizer, "loader": loader}
    with lastgood.open(args.run, keep_last=2) as run:
        for step in range(run.resume(state) + 1, args.steps + 1):
            rows = next(loader)
            loss = model(rows, labels=rows).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log(step, {"loss": loss})
            if step % 50 == 0 or step == args.steps:
                run.commit_async(step, state)
        weights = b"".join(weight.numpy().tobytes() for weight in model.state_dict().values())
        if run.rank == 0:
            print(f"loss {run.scalars('loss')[1][-1]:.4f}, hash {hashlib.sha256(weights).hexdigest()[:16]}")


if __name__ == "__main__":
    main()
