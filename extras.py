"""Says what to install, before an import would fail."""

from importlib.util import find_spec

from sparring.errors import UsageError


def require_training_extra(advice: str | None = None) -> None:
    if not all(map(find_spec, ("torch", "peft", "trl"))):
        raise UsageError(
            "this needs the extra `train`: run `make install`, or pip install '.[train]'"
            + (f". {advice}" if advice else "")
        )
