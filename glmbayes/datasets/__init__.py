"""Classic data sets for examples and tests.

Each function returns a new DataFrame indexed from 1, so that rows carry the numbers used in the
literature. Factors are categoricals whose first level is the usual reference.
"""

from importlib.resources import files

import pandas as pd

__all__ = [
    "birthwt",
    "clotting",
    "endometrial",
    "finney",
    "housing",
    "quine",
    "respiratory",
    "ships",
    "sleepstudy",
    "stackloss",
    "trees",
    "warpbreaks",
    "wells",
]


def _load_dataset(name: str, **levels: list[str]) -> pd.DataFrame:
    with files(__name__).joinpath(f"{name}.csv").open("rb") as file:
        frame = pd.read_csv(file)
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return frame.astype({column: pd.CategoricalDtype(order) for column, order in levels.items()})


def finney() -> pd.DataFrame:
    """Constriction of the skin's blood vessels after a deep breath: 39 binary trials.

    Columns: `Volume` of air inspired, `Rate` of inspiration, and `y` (1 if constriction occurred).
    Row 32 keeps the misprinted `Rate` of 0.03 that the literature analyses; 0.30 is right.

    Source: Finney (1947), from the R package robustbase.
    """
    return _load_dataset("finney")


def birthwt() -> pd.DataFrame:
    """Risk factors for low birth weight: 189 births.

    Columns: `low` (1 if under 2.5 kg); the mother's `age`, weight in pounds `lwt` and `race`
    (white, black, other); `smoke`, hypertension `ht` and uterine irritability `ui` (0 or 1);
    counts of earlier premature labours `ptl` and first-trimester visits to a physician `ftv`;
    and the birth weight in grams `bwt`.

    Source: Hosmer & Lemeshow (1989), from the R package MASS.
    """
    return _load_dataset("birthwt", race=["white", "black", "other"])


def wells() -> pd.DataFrame:
    """Switching from wells that hold arsenic: 3,020 households in Bangladesh.

    Columns: `switched` (0 or 1), `arsenic` in hundreds of micrograms a litre, `dist` in metres to
    the nearest safe well, `assoc` (1 if active in a community association), and years of
    education `educ`.

    Source: Gelman & Hill (2007), from the R package carData.
    """
    return _load_dataset("wells")


def endometrial() -> pd.DataFrame:
    """Grade of endometrial cancer: 79 patients. `NV` separates, so there is no finite MLE.

    Columns: neovasculation `NV` (0 or 1), pulsatility index `PI`, endometrium height `EH`, and
    histology grade `HG` (1 if high).

    Source: Heinze & Schemper (2002), from the R package brglm2.
    """
    return _load_dataset("endometrial")


def warpbreaks() -> pd.DataFrame:
    """Breaks in yarn during weaving: 54 looms.

    Columns: the count of `breaks`, `wool` (A, B) and `tension` (L, M, H).

    Source: Tippett (1950), from the R package datasets.
    """
    return _load_dataset("warpbreaks", wool=["A", "B"], tension=["L", "M", "H"])


def ships() -> pd.DataFrame:
    """Damage to cargo ships: 34 counts with an exposure. Rows with no service are left out.

    Columns: `type` (A to E), `year` of construction (60, 65, 70, 75), `period` of operation
    (60, 75), months of `service`, and the count of `incidents`. `year` and `period` are numbers:
    write `C(year)` to use one as a factor.

    Source: McCullagh & Nelder (1983), from the R package MASS.
    """
    return _load_dataset("ships", type=["A", "B", "C", "D", "E"])


def quine() -> pd.DataFrame:
    """Absence from school in New South Wales: over-dispersed counts for 146 children.

    Columns: `Eth` (A for Aboriginal, N for not), `Sex` (F, M), `Age` group (F0 to F3), `Lrn`
    (AL for average learner, SL for slow), and `Days` absent in the year.

    Source: Aitkin (1978), from the R package MASS.
    """
    return _load_dataset(
        "quine", Eth=["A", "N"], Sex=["F", "M"], Age=["F0", "F1", "F2", "F3"], Lrn=["AL", "SL"]
    )


def clotting() -> pd.DataFrame:
    """Clotting times of blood plasma at 9 concentrations.

    Columns: the percentage concentration `u`, and the times in seconds with two lots of clotting
    agent, `lot1` and `lot2`.

    Source: McCullagh & Nelder (1989), from the R package stats.
    """
    return _load_dataset("clotting")


def trees() -> pd.DataFrame:
    """Timber in 31 black cherry trees.

    Columns: `Girth` (in fact the diameter, in inches), `Height` in feet, `Volume` in cubic feet.

    Source: Ryan, Joiner & Ryan (1976), from the R package datasets.
    """
    return _load_dataset("trees")


def housing() -> pd.DataFrame:
    """Satisfaction with housing in Copenhagen: 1,681 residents in 72 cells.

    Columns: satisfaction `Sat` (ordered: Low, Medium, High), influence on management `Infl` (Low,
    Medium, High), `Type` (Tower, Apartment, Atrium, Terrace), contact with other residents `Cont`
    (Low, High), and the number of residents `Freq`, for use as frequency weights.

    Source: Madsen (1976), from the R package MASS.
    """
    grades = ["Low", "Medium", "High"]
    types = ["Tower", "Apartment", "Atrium", "Terrace"]
    frame = _load_dataset("housing", Sat=grades, Infl=grades, Type=types, Cont=["Low", "High"])
    return frame.assign(Sat=frame["Sat"].cat.as_ordered())


def stackloss() -> pd.DataFrame:
    """A plant that oxidizes ammonia to nitric acid: 21 days.

    Columns: `Air_Flow`, cooling `Water_Temp`, acid concentration `Acid_Conc`, and `stack_loss`
    (ten times the percentage of ammonia that escapes).

    Source: Brownlee (1960), from the R package datasets.
    """
    return _load_dataset("stackloss")


def sleepstudy() -> pd.DataFrame:
    """Reaction times under sleep deprivation: 18 subjects on each of 10 days.

    Columns: the mean `Reaction` time in milliseconds, `Days` in the study (0 to 9), and the
    `Subject` number.

    Source: Belenky et al. (2003), from the R package lme4.
    """
    return _load_dataset("sleepstudy")


def respiratory() -> pd.DataFrame:
    """A two-centre trial in respiratory illness: 111 patients, each seen at 5 monthly visits.

    Columns: `centre` (1 or 2), `treatment` (placebo, treatment), `sex` (female, male), `age` in
    years, respiratory `status` (poor, good), `month` (0 to 4, where 0 is the baseline before
    treatment), and the `subject` number.

    Source: Davis (1991), from the R package HSAUR.
    """
    return _load_dataset(
        "respiratory",
        treatment=["placebo", "treatment"],
        sex=["female", "male"],
        status=["poor", "good"],
    )
