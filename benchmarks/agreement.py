"""The estimates of `evaluate` and of Open Bandit Pipeline for the uniform target, on Open Bandit Dataset files.

Run `python -m benchmarks.agreement FILE.csv...`, with obp installed as `benchmarks.peers` describes.
"""

import argparse
from pathlib import Path

import polars as pl

import regretless as rl
from benchmarks.markdown import print_header, print_row
from benchmarks.peers.evaluation import build_obp_arguments, create_obp_estimator


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.agreement", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="FILE.csv")
    paths = parser.parse_args().paths
    print_header("file", "estimator", "regretless", "obp")
    for path in paths:
        log = pl.read_csv(path)
        evaluation = rl.evaluate(log, arm="item_id", reward="click", propensity="propensity_score")
        arguments = build_obp_arguments(*log["item_id", "click", "propensity_score"])
        for estimator in "ips", "snips":
            value = evaluation.estimate(estimator=estimator).value
            peer_value = create_obp_estimator(estimator).estimate_policy_value(**arguments)
            print_row(path.name, estimator, f"{value:.10f}", f"{peer_value:.10f}")


if __name__ == "__main__":
    main()
