"""Speed and 95% coverage for the outcomes and designs of real studies, on simulated data.

    python benchmarks/studies.py speed [text in the cases' labels]
    python benchmarks/studies.py coverage [text in the cases' labels] [data sets per case]

A time runs from the formula and the frame to the intervals; statsmodels' to its standard errors.
"""

import contextlib
import importlib
import io
import sys
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from common import format_milliseconds, format_ratio, measure_interleaved, print_table

from glmbayes import InputError, glm_bayes

CASES = {
    label: simulate
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
    for label, simulate in importlib.import_module(path.stem).build_cases().items()
}


def format_label(label):
    return label[0].upper() + label[1:]


def fit_case(case, **options):
    return glm_bayes(case.formula, case.data, **case.arguments, progress=False, **options)


def measure_speed(label):
    row = {"Model": format_label(label)}
    for row_count in (1000, 100_000):
        case = CASES[label](np.random.default_rng(1), row_count)
        functions = filter(None, [lambda c=case: fit_case(c).credible_interval(), case.fit_mle])
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            (seconds, _), *peer = measure_interleaved(*functions)
        row[f"{row_count:,} rows: ms"] = format_milliseconds(seconds)
        row[f"{row_count:,}: against statsmodels"] = (
            format_ratio(peer[0][0] / seconds) if peer else ""
        )
    return row


def measure_coverage(replicate_count, label):
    """A data set that cannot be fitted counts as not covered."""
    rng = np.random.default_rng(zlib.crc32(label.encode()))
    example = CASES[label](rng, 200)
    covered, failure_count = dict.fromkeys(example.truth, 0), 0
    for seed in range(replicate_count):
        case = CASES[label](rng, example.row_count)
        try:
            intervals = fit_case(case, seed=seed, draws=1000).credible_interval()
        except InputError:
            failure_count += 1
            continue
        for name, value in case.truth.items():
            covered[name] += intervals.at[name, "lower"] < value < intervals.at[name, "upper"]
    return {
        "Model": format_label(label),
        "Coefficients scored": len(covered),
        "Lowest": f"{min(covered.values()) / replicate_count:.1%}",
        "Highest": f"{max(covered.values()) / replicate_count:.1%}",
        "Failed": failure_count,
    }


if __name__ == "__main__":
    measure, text, count = [*sys.argv[1:], *["speed", "", "1000"][len(sys.argv) - 1 :]]
    labels = [label for label in CASES if text in label]
    if measure == "speed":
        print_table("Time to the intervals", [*map(measure_speed, labels)])
    else:
        with ProcessPoolExecutor() as pool:
            rows = pool.map(partial(measure_coverage, int(count)), labels)
            print_table(f"{int(count):,} data sets a case", list(rows))
