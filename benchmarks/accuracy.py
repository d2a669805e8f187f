"""The table in docs/results.md: every model that RAVDESS speech can support, on its actor folds.

    python benchmarks/accuracy.py --store store --out runs [--only default,linear]

The store needs the features named below; docs/results.md has the commands that make it. Finished
runs are reused, so the script can be stopped and started again.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from emofeat.models import Experiment, Run
from emofeat.models.results.metrics import interval, resampled

ENCODERS = ["wav2vec2_stats", "whisper_stats"]
BOTH = [*ENCODERS, "action_units"]
SMALL = ["egemaps", "action_units"]
# The model, its features, its options, and the number of seeds.
ROWS: list[tuple[str, list[str], dict[str, Any], int]] = [
    ("default", BOTH, {}, 3),
    ("default", ENCODERS, {}, 3),
    ("default", ["logmel", "mfcc", "prosody", "wav2vec2"], {}, 1),
    ("default", SMALL, {}, 1),
    ("default", ["action_units"], {}, 1),
    *((name, BOTH, {}, 1) for name in ("majority", "linear", "svm", "knn")),
    *((name, SMALL, {}, 1) for name in ("tree", "forest", "concat", "late")),
    ("hmatn", ["wav2vec2", "mfcc", "action_units"], {"epochs": 12}, 1),
    (
        "multi-feature",
        ["wav2vec2", "mfcc", "audio_stats", "action_units"],
        {"epochs": 12, "hidden": 128},
        1,
    ),
    ("gwo-fusion", BOTH, {}, 1),
    ("trimodal", ["wav2vec2", "action_units"], {"epochs": 12}, 1),
    ("alnn-emr", SMALL, {"epochs": 12}, 1),
]


def line(runs: list[Run], options: dict[str, Any]) -> str:
    """Means over seeds. The interval is of that mean, over the same draws of actors."""
    draws = [resampled(run.task, run.predictions, run.predictions.scores) for run in runs]
    low, high = interval(np.mean([found["accuracy"] for found in draws if found], 0))
    accuracy, uar, f1, error = (
        f"{100 * np.mean([run.metrics[name] for run in runs]):.1f}"
        for name in ("accuracy", "uar", "weighted_f1", "calibration_error")
    )
    config = runs[0].config
    cells = [
        " ".join([f"`{config['model']}`", *(f"`{key}={value}`" for key, value in options.items())]),
        ", ".join(config["features"]),
        str(len(runs)),
        f"{accuracy} ({100 * low:.1f} to {100 * high:.1f})",
        uar,
        f1,
        error,
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--store", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--dataset")
    parser.add_argument("--only", help="models, with commas between")
    given = parser.parse_args()
    print("| Model | Features | Seeds | Accuracy | UAR | Weighted F1 | Calibration error |")
    print("|---" * 7 + "|")
    for model, features, options, seeds in ROWS:
        if given.only and model not in given.only.split(","):
            continue
        runs = []
        for seed in range(seeds):
            folder = given.out / f"{model}_{'+'.join(features)}_seed{seed}"
            plan = Experiment(
                given.store,
                dataset=given.dataset,
                model=model,
                features=features,
                options=options,
                split="official",
                seed=seed,
            )
            runs.append(plan.finished(folder) or plan.run(folder))
        print(line(runs, options), flush=True)
