"""Optional dependencies, imported when they are first needed."""

from importlib import import_module
from types import ModuleType


def import_extra(module: str, extra: str, package: str = "") -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = package or module.partition(".")[0]
        raise ModuleNotFoundError(
            f"This needs {package}. Run: pip install {package} "
            f'(or, in a clone of glmbayes: pip install ".[{extra}]")',
            name=error.name,
        ) from error
