"""The package's layers and file counts, and the immutability of a fit and its tables."""

import ast
import inspect
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from every_family import simulate_data

import glmbayes
from glmbayes import ConjugateNormal, Fit, Table, glm_bayes

ROOT = Path(glmbayes.__file__).parent
MAX_FILES_PER_PACKAGE = 22
MIXED_MODEL_METHODS = {
    "icc",
    "plot_random_effects",
    "random_effects",
    "variance_components",
}
LAYERS = [
    {"_version", "arrays", "caching", "errors", "extras", "hints", "names"},
    {"families", "priors"},
    {"design"},
    {"blocks", "partitions"},
    {"model"},
    {"inference"},
    {"analysis"},
    {"presentation", "storage"},
    {"results", "datasets"},
    {"", "__main__"},
]
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def find_imports(module):
    """The package's modules that `module` imports, in functions and under TYPE_CHECKING too."""
    path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    imports = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{base}.{alias.name}" for alias in node.names)
            imports |= {name if name in MODULES else base for name in names}
    return imports & MODULES.keys()


def get_layer(module):
    package = f"{module}.".split(".")[1]
    (layer,) = (index for index, packages in enumerate(LAYERS) if package in packages)
    return layer


@pytest.fixture(scope="module")
def import_graph():
    return {module: find_imports(module) for module in MODULES}


def test_no_module_imports_a_later_layer(import_graph):
    violations = [
        (module, imported)
        for module, imports in import_graph.items()
        for imported in imports
        if get_layer(imported) > get_layer(module)
    ]
    assert violations == []


def test_imports_have_no_cycle(import_graph):
    assert "glmbayes.results.state" in import_graph["glmbayes.results.fit"]
    assert set(TopologicalSorter(import_graph).static_order()) == MODULES.keys()


def test_packages_are_small():
    file_counts = Counter(path.parent for path in MODULES.values())
    assert {path: n for path, n in file_counts.items() if n > MAX_FILES_PER_PACKAGE} == {}


def get_public_names(cls):
    return [name for name in dir(cls) if not name.startswith("_")]


SURVIVAL_METHODS = {"hazard_ratios", "plot_survival", "predict_survival"}


def test_no_method_adds_an_attribute(tmp_path):
    prior = ConjugateNormal(0, 4 * np.eye(4))
    fit = glm_bayes(
        "count ~ x + g", simulate_data(60), "negative binomial", coef_prior=prior, draws=200
    )
    influence = fit.influence()
    arguments = {
        "adjusted_means": ["g"],
        "bayes_factor": [fit],
        "delete": [fit.fittedvalues.index[0]],
        "hypothesis": ["x > 0"],
        "norm": [fit.cov_params()],
        "pairwise_contrasts": ["g"],
        "plot_curve": ["x"],
        "to_docx": [tmp_path / "table.docx"],
        "report": [tmp_path / "report.md"],
        "save": [tmp_path / "fit.zip"],
    }
    objects = [fit, fit._state, fit._state.estimation, influence]
    expected = [set(vars(item)) for item in objects]
    for owner in (fit, influence):
        for name in set(get_public_names(type(owner))) - MIXED_MODEL_METHODS - SURVIVAL_METHODS:
            if inspect.ismethod(result := getattr(owner, name)):
                result = result(*arguments.get(name, []))
            if isinstance(result, Table):
                attributes = set(vars(result))
                assert repr(result) and set(vars(result)) == attributes, name
            assert [set(vars(item)) for item in objects] == expected, name
            plt.close("all")
    assert Fit.__bases__ == (object,)
