"""Runs lastgood beside its peers, interleaved and on the same data, and checks what was written."""

import argparse
import importlib
import tempfile
import warnings
from pathlib import Path

PARTS = [
    "checkpoints",
    "small_tensors",
    "training",
    "scalars",
    "media",
    "sparse",
    "loader",
    "mirror",
    "ranks",
    "pytrees",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--folder", default="target", help="on the disk that is to be measured; it needs 30 GB")
args = parser.parse_args()

warnings.filterwarnings("ignore", message="torch.distributed is ")
print("| Work | lastgood | Peers | Ratio to the best | Target |\n|---|---|---|---|---|")
for part in args.only:
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        importlib.import_module(part).run(Path(folder), args.rounds)
