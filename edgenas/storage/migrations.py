"""Reads what format 1 stored as the current format. The files themselves are never rewritten."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from edgenas.architecture.primitives import Graph

_MARGIN_SUFFIX = " once the margin for timing error is taken off"


class EventUpgrader:
    """Takes a journal's events in order. Format 1 identified a trial by its architecture."""

    def __init__(self) -> None:
        self._trial_ids: dict[str, int] = {}
        self._round = 0

    def __call__(self, event: dict[str, Any]) -> dict[str, Any] | None:
        """Return None for an event that nothing reads any more."""
        if event["event"] == "trial":
            self._trial_ids[event["architecture"]] = event["trial"]
        elif event["event"] == "batch" and "trials" not in event:
            event["trials"] = [self._trial_ids[text] for text in event["architectures"]]
        elif event["event"] == "decision" and "round" not in event:
            fields = self._upgrade_decision(event["name"], event.get("value"))
            return fields and {
                "event": "decision",
                "elapsed": event["elapsed"],
                "round": self._round,
                **fields,
            }
        return event

    def _upgrade_decision(self, name: str, value: Any) -> dict[str, Any] | None:
        """Names had the form "KIND [ROUND [ARCHITECTURE]]"."""
        match name.split(maxsplit=2):
            case ["setup"]:
                settings, target = value["settings"], value["target"]
                precision = "int8" if settings["int8"] else target["precision"]
                source = "estimated" if precision in target["calibration"] else None
                source = "measured" if target["is_host"] or settings["remote"] else source
                return {"name": "run_started", "config": value, "latency_source": source}
            case ["round"]:
                self._round = value
                return {"name": "round_started"}
            case ["ends"]:
                return {"name": "deadline", "seconds": value}
            case ["workers"]:
                return {"name": "worker_count", "count": value}
            case ["speed"]:
                return value | {"name": "throughput", "cost_per_second": value["work_per_second"]}
            case ["survey"]:
                return value | {"name": "initialization", "max_training_cost": value["work_cap"]}
            case ["flips"]:
                names = ["shift", "cutout", "mixing", *["flip"] * value]
                return {"name": "augmentation_probe", "augmentations": names}
            case ["schedule", _]:
                deadlines = {"exploration_deadline": "explore_until", "promotion_deadline": "playoff_until"}
                return {"name": "time_schedule"} | {new: value[old] for new, old in deadlines.items()}
            case ["ladder"]:
                return value | {"name": "rung_schedule"}
            case ["explored" | "selected" as stage, _]:
                return {
                    "name": "stage_completed",
                    "stage": "exploration" if stage == "explored" else "selection",
                }
            case ["ensemble", _]:
                self._trial_ids |= {trial["architecture"]: trial["trial"] for trial in value}
                return {"name": "ensemble_choice", "ensemble": next(iter(value), None)}
            case ["verdict", _, architecture]:
                rejection = {
                    "reason": "check failed",
                    "detail": value,
                    "has_margin": value.endswith(_MARGIN_SUFFIX),
                }
                return self._identify(architecture) | {
                    "name": "finalist_check",
                    "rejection": rejection if value else None,
                }
            case ["length", _, architecture]:
                lengths = {"max_samples": value[0], "expected_samples": value[1]}
                return self._identify(architecture) | lengths | {"name": "final_length"}
            case ["checkpoint"]:
                return {"name": "training_progress", "fraction": value}
            case ["finished", _]:
                return {"name": "run_finished"}
            case ["shipped", "score"]:
                return None
        raise ValueError(f"unknown decision {name!r}")

    def _identify(self, architecture: str) -> dict[str, Any]:
        """The one architecture of `edgenas train` may have no trial event."""
        return {"trial": self._trial_ids.get(architecture, 1), "architecture": architecture}


def upgrade_tensor_names(tensors: Mapping[str, np.ndarray], graph: Graph) -> dict[str, np.ndarray]:
    """Format 1 named a layer by its node ID."""
    layer_names = graph.get_layer_names()

    def upgrade(name: str) -> str:
        name = name.replace("optimiser.", "optimizer.")
        return re.sub(r"(?<=^layers\.)\d+", lambda node_id: layer_names[int(node_id[0])], name)

    return {upgrade(name): tensor for name, tensor in tensors.items()}


def redact_command(command: str, remote: str | None, placeholder: str) -> str:
    """Format 1 stored the command as it was typed, with the address of --remote and absolute paths."""
    command = command.replace(remote, placeholder) if remote else command
    return re.sub(r"""(?<=[\s'"(=])(/[^\s'"]*/)(?=[^\s'"/])""", "", command)
