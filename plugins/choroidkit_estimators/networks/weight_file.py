"""Read the header of a weight file, without importing torch."""

from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field
from safetensors import safe_open

from choroidkit import Options, UsageError, describe
from choroidkit_estimators.networks.specs import Calibration, NetworkSpec

HEADER_KEY = "choroidkit"


class Header(Options):
    format: Literal[1] = 1
    network: NetworkSpec
    calibration: Calibration = Calibration()
    provenance: dict[str, Any] = Field(default_factory=dict)


@cache
def get_shipped_weights_path(method: str) -> Path:
    return Path(__file__).parent.parent / "weights" / f"{method}.safetensors"


def read_header(path: Path, method: str) -> Header:
    try:
        with safe_open(path, "numpy") as file:
            header = Header.model_validate_json(file.metadata()[HEADER_KEY])
    except OSError as error:
        raise UsageError(
            f"{path}: {describe(error) if path.exists() else 'no such file'}"
        ) from error
    except Exception as error:
        raise UsageError(
            f"{path}: not a weight file from `choroidkit train` of this version"
        ) from error
    if header.network.method != method:
        file_method = header.network.method
        advice = (
            "give them with --learned-weights"
            if file_method == "learned"
            else f"add --method {file_method}"
        )
        raise UsageError(f"{path}: these weights are for {file_method}, not {method}; {advice}")
    return header
