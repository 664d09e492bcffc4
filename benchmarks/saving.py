"""CPU time to save and load a logistic fit. Run: python benchmarks/saving.py"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import special

from glmbayes import glm_bayes, load


def print_times(row_count: int, path: Path) -> None:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(row_count, 20))).add_prefix("x")
    data["g"] = pd.Categorical(rng.choice(list("abcd"), row_count))
    data["y"] = rng.binomial(1, special.expit(data["x0"]))
    fit = glm_bayes("y ~ .", data, "binomial", progress=False)
    _ = fit.draws
    steps = {
        "save": lambda: fit.save(path),
        "load": lambda: load(path),
        "load(data=)": lambda: load(path, data),
        "save with data": lambda: fit.save(path, include_data=True),
        "load with data": lambda: load(path),
    }
    for name, run_step in steps.items():
        start = time.process_time()
        run_step()
        seconds, megabytes = time.process_time() - start, path.stat().st_size / 1e6
        print(f"{row_count:>9,} rows  {name:<15}{seconds:7.3f} s{megabytes:8.1f} MB")


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        for row_count in (1000, 1_000_000):
            print_times(row_count, Path(directory) / "fit.zip")
