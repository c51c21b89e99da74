"""Checking that the optional packages are installed, without the seconds that importing them takes."""

from __future__ import annotations

from importlib.util import find_spec

from guiderail.service.exits import InputError

_SAMPLER_EXTRA = ("accelerate", "starlette", "torch", "transformers", "uvicorn")


def require_sampler_extra() -> None:
    missing = [package for package in _SAMPLER_EXTRA if find_spec(package) is None]
    if missing:
        raise InputError(
            f"running a model needs guiderail's `sampler` extra (missing: {', '.join(missing)}). Install it "
            "from where guiderail came: pip install '.[sampler]' in its folder, or "
            "pip install 'guiderail[sampler] @ git+URL'"
        )
