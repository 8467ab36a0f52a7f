"""What a run tells its observer. This base class ignores all but warnings and downloads."""

import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from edgenas.data.dataset import InferredOption
from edgenas.records import Trial


class Observer:
    def started(self) -> float:
        """The reading of `time.monotonic` from which the run's time counts."""
        return time.monotonic()

    def begun(
        self, folder: Path, inferences: Sequence[InferredOption], metric: str, left: Callable[[], float]
    ) -> None:
        """`left` gives the seconds that the run has left, which may be infinite."""

    def warn(self, message: str) -> None:
        """Something that the user should correct, such as a GPU that cannot be used."""
        warnings.warn(message, stacklevel=2)

    def download(self, message: str) -> None:
        """What is about to be downloaded, with its size and licence."""
        print(message, file=sys.stderr)

    def phase(self, name: str) -> None:
        pass

    def recall(self, trial: Trial) -> None:
        """A trial from before the run was resumed."""

    def trial(self, trial: Trial) -> None:
        pass

    def best_trial(self, trial: Trial) -> None:
        """The trial that the run would now export. It is given whenever it changes."""

    def training(self, progress: float) -> None:
        """The fraction of the final training, or of a calibration, that is done."""
