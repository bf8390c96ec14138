"""The mistake rate and regret of the default contextual policy, against a peer and against other policies.

    REGRETLESS_DATA=DIRECTORY python -m benchmarks.quality [peer | held-out | clicks] [--runs N]

The directory holds mushroom.csv, shuttle.csv and pendigits.csv: 5,000 rows of each UCI table, with the class in
the column `label`. A run is one shuffled pass. `peer` needs bayesianbandits and takes about two minutes.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
from sklearn import datasets
lazy import bayesianbandits

import regretless as rl
from benchmarks.markdown import print_header, print_row

UCI_TABLES = ("mushroom", "shuttle", "pendigits")
CLICK_PROBLEMS = (
    "logistic:rate=0.02:features=4:signal=0",
    "logistic:rate=0.02:features=4:signal=0.7",
    "news",
)


def _build_table(features, labels) -> pl.DataFrame:
    return pl.DataFrame(features).with_columns(label=labels)


def load_tuning_tables() -> dict[str, pl.DataFrame]:
    """Return the tables on which the constants of `auto` were chosen."""
    tables = {"digits": _build_table(*datasets.load_digits(return_X_y=True))}
    directory = os.environ.get("REGRETLESS_DATA")
    for name in UCI_TABLES:
        if directory and (path := Path(directory, f"{name}.csv")).is_file():
            tables[name] = pl.read_csv(path, infer_schema_length=None)
        else:
            print(f"Skipping {name}: set REGRETLESS_DATA to a directory with {name}.csv", file=sys.stderr)
    return tables


def load_held_out_tables() -> dict[str, pl.DataFrame]:
    """Return tables that were not used to choose the constants of `auto`."""
    rng = np.random.default_rng(1)
    blobs, classes = datasets.make_blobs(2000, 8, centers=5, cluster_std=3, random_state=1)
    uniform = rng.uniform(-1, 1, (2000, 10))
    words = rng.integers(0, 12, (2000, 6))
    text = {f"word{index}": [f"w{word}" for word in words[:, index]] for index in range(6)}
    text |= {"id": [f"u{row}" for row in range(2000)], "label": (words[:, 0] % 3 + (words[:, 1] < 3)) % 4}
    wide = datasets.make_classification(1000, 300, n_informative=8, n_classes=3, class_sep=2, random_state=1)
    return {
        "iris": _build_table(*datasets.load_iris(return_X_y=True)),
        "breast cancer": _build_table(*datasets.load_breast_cancer(return_X_y=True)),
        "scales 1e-4 to 1e6": _build_table((blobs + 100) * np.logspace(-4, 6, 8), classes),
        "heavy tails": _build_table(np.exp(blobs / 2), classes),
        "26 classes": _build_table(*datasets.make_blobs(2000, 12, centers=26, cluster_std=3, random_state=2)),
        "XOR among 10 columns": _build_table(uniform, (uniform[:, 0] * uniform[:, 1] > 0).astype(int)),
        "300 columns, 8 informative": _build_table(*wide),
        "text and an id": pl.DataFrame(text),
    }


def compute_peer_mistake_rate(table: pl.DataFrame, seed: int) -> float:
    """Run bayesianbandits' UCB with its defaults, on raw numeric features and one-hot encoded text."""
    table = table.sample(fraction=1, shuffle=True, seed=seed)
    labels = table["label"].to_list()
    features = table.drop("label").to_dummies(pl.selectors.string()).to_numpy().astype(float)
    arms = [
        bayesianbandits.Arm(label, learner=bayesianbandits.NormalInverseGammaRegressor())
        for label in sorted(set(labels))
    ]
    agent = bayesianbandits.ContextualAgent(arms, bayesianbandits.UpperConfidenceBound(), random_seed=seed)
    mistake_count = 0
    for row, label in zip(features[:, None], labels, strict=True):
        is_correct = agent.pull(row)[0] == label
        agent.update(row, np.array([float(is_correct)]))
        mistake_count += not is_correct
    return mistake_count / len(labels)


def compute_mistake_rate(
    table: pl.DataFrame, run_count: int, policy: str = "auto", floor: float = 0
) -> float:
    result = rl.simulate("labels", policy, data=table, runs=run_count, floor=floor)
    return result[0].regret.mean() / result.horizon


def print_peer_comparison(run_count: int, peer_run_count: int) -> None:
    tables, ratios = load_tuning_tables(), []
    print_header("mistakes", "bayesianbandits", "`auto`", "ratio", "`auto`, floor 0.01", "ratio")
    for name, table in tables.items():
        peer_rate = np.mean([compute_peer_mistake_rate(table, seed) for seed in range(peer_run_count)])
        rates = [compute_mistake_rate(table, run_count, floor=floor) for floor in (0, 0.01)]
        ratios.append(np.array(rates) / peer_rate)
        cells = (cell for rate in rates for cell in (f"{rate:.2%}", f"{rate / peer_rate:.2f}"))
        print_row(name, f"{peer_rate:.2%}", *cells)
    without_floor, with_floor = np.exp(np.log(ratios).mean(axis=0))
    print_row("geometric mean", "", "", f"{without_floor:.2f}", "", f"{with_floor:.2f}")


def print_held_out_mistakes(run_count: int) -> None:
    print_header("mistakes", "rows", "`linucb`", "`linucb`, standardised in advance", "`auto`")
    floats = pl.selectors.float()
    for name, table in load_held_out_tables().items():
        standardized = table.with_columns((floats - floats.mean()) / floats.std())
        rates = (
            compute_mistake_rate(table, run_count, "linucb"),
            compute_mistake_rate(standardized, run_count, "linucb"),
            compute_mistake_rate(table, run_count),
        )
        print_row(name, f"{len(table):,}", *(f"{rate:.1%}" for rate in rates))


def print_click_regret(run_count: int) -> None:
    print_header("regret", "k-armed `auto`", "`thompson`", "`linucb`", "`auto`")
    policies = [rl.policies.Auto(), "thompson", "linucb", "auto"]
    for problem in CLICK_PROBLEMS:
        summary = rl.simulate(problem, policies, horizon=20_000, runs=run_count).summary()
        rows = summary.select("regret", "regret_se").rows()
        print_row(f"`{problem}`", *(f"{regret:.0f} ± {error:.0f}" for regret, error in rows))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__.splitlines()[0])
    parser.add_argument("table", nargs="?", default="peer", choices=["peer", "held-out", "clicks"])
    parser.add_argument("--runs", type=int, default=4, help="runs of each problem")
    parser.add_argument("--peer-runs", type=int, default=1, help="runs of each problem by the peer")
    arguments = parser.parse_args()
    match arguments.table:
        case "peer":
            print_peer_comparison(arguments.runs, arguments.peer_runs)
        case "held-out":
            print_held_out_mistakes(arguments.runs)
        case "clicks":
            print_click_regret(arguments.runs)


if __name__ == "__main__":
    main()
