"""The error for an optional dependency that is not installed."""

import importlib.util


def require(package: str, extra: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(
            f"jaxauc.{extra} needs {package}. Install the extra jaxauc[{extra}]: in a clone, "
            f'`pip install ".[{extra}]"`.',
            name=package,
        )
