"""Diagnoses this machine's support for training and timing."""

import torch

from edgenas.hardware.doctor import Finding, examine_machine
from edgenas.run.device_selection import inspect_gpu
from edgenas.training.devices import list_gpus


def doctor() -> list[Finding]:
    """Return the findings, with advice for each fault."""
    return examine_machine([inspect_gpu(device) for device in list_gpus()], torch.version.cuda)
