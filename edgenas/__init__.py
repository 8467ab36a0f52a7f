"""Finds the most accurate neural network that fits an edge device, as one verified ONNX file."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# These libraries report usage unless told not to before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

__version__ = "0.1.0"

# Names are imported on first use, so that `predict` and `--help` do not wait for torch.
_MODULES = {
    "api.runs": ("Run", "export", "open_run", "resume", "search", "train", "verify"),
    "api.target_calibration": ("calibrate_target", "write_calibration_script"),
    "api.evaluation.scoring": ("evaluate",),
    "api.doctor": ("doctor",),
    "run.observer": ("Observer",),
    "api.prediction": ("predict", "predict_batches"),
    "api.profiling": ("profile",),
    "run.report": ("report",),
    "architecture.architecture": ("Architecture",),
    "architecture.blocks": ("register_block",),
    "errors": ("CheckFailed", "EdgenasError", "InputError", "ScoreBelowMinimum"),
    "hardware.target": ("builtin_targets", "load_target"),
    "tasks.metrics": ("register_metric",),
    "strategies.base": ("Strategy",),
    "strategies.registry": ("register_strategy",),
    "training.network": ("DynamicNet",),
}

if TYPE_CHECKING:
    from edgenas.api.doctor import doctor as doctor
    from edgenas.api.evaluation.scoring import evaluate as evaluate
    from edgenas.api.prediction import predict as predict
    from edgenas.api.prediction import predict_batches as predict_batches
    from edgenas.api.profiling import profile as profile
    from edgenas.api.runs import Run as Run
    from edgenas.api.runs import export as export
    from edgenas.api.runs import open_run as open_run
    from edgenas.api.runs import resume as resume
    from edgenas.api.runs import search as search
    from edgenas.api.runs import train as train
    from edgenas.api.runs import verify as verify
    from edgenas.api.target_calibration import calibrate_target as calibrate_target
    from edgenas.api.target_calibration import write_calibration_script as write_calibration_script
    from edgenas.architecture.architecture import Architecture as Architecture
    from edgenas.architecture.blocks import register_block as register_block
    from edgenas.errors import CheckFailed as CheckFailed
    from edgenas.errors import EdgenasError as EdgenasError
    from edgenas.errors import InputError as InputError
    from edgenas.errors import ScoreBelowMinimum as ScoreBelowMinimum
    from edgenas.hardware.target import builtin_targets as builtin_targets
    from edgenas.hardware.target import load_target as load_target
    from edgenas.run.observer import Observer as Observer
    from edgenas.run.report import report as report
    from edgenas.strategies.base import Strategy as Strategy
    from edgenas.strategies.registry import register_strategy as register_strategy
    from edgenas.tasks.metrics import register_metric as register_metric
    from edgenas.training.network import DynamicNet as DynamicNet


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"edgenas.{module}"), name)
    raise AttributeError(f"module 'edgenas' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _MODULES.values() for name in names)
