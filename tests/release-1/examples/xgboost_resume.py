"""Train XGBoost from stored pages, with row sampling.

    python examples/xgboost_resume.py runs/trees [--data train.libsvm]

Kill it at any moment and run it again: it ends with the same hash as a run that was left alone.
"""

import argparse
import hashlib

from sklearn.datasets import load_breast_cancer

import lastgood


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", default="runs/trees", help="the run's folder")
    parser.add_argument("--data", help="a file with labels 0 and 1; by default, scikit-learn's breast cancer data")
    parser.add_argument("--rounds", type=int, default=300)
    args = parser.parse_args()

    params = {"objective": "binary:logistic", "eta": 0.05, "subsample": 0.8}
    with lastgood.open(args.run, config=params, handle_signals=True) as run:
        if args.data:
            data = run.import_dataset("train", args.data)
        else:
            features, labels = load_breast_cancer(return_X_y=True)
            data = run.import_dataset("train", features, labels=labels)
        booster = lastgood.xgboost.train(run, params, data, args.rounds, evals=[(data, "train")])
        digest = hashlib.sha256(booster.save_raw("ubj")).hexdigest()[:16]
        print(f"{booster.num_boosted_rounds()} rounds, loss {run.scalars('train-logloss')[1][-1]:.5f}, hash {digest}")


if __name__ == "__main__":
    main()
