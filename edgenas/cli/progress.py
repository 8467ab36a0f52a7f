"""Progress on standard error: one live line on a terminal, plain lines in a log."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Self

import psutil
from rich.console import Console
from rich.live import Live
from rich.text import Text

from edgenas.cli.options import is_quiet
from edgenas.data.dataset import InferredOption
from edgenas.errors import DeviceLost
from edgenas.records import Trial
from edgenas.reporting.formatting import format_cost, format_duration, format_score
from edgenas.run.observer import Observer
from edgenas.shell import escape_control_characters, quote_argument

_LOG_SECONDS, _REDRAW_SECONDS = 30, 0.25


class Progress(Observer):
    def __init__(self) -> None:
        create_console = partial(
            Console, stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._console, self._warning_console = create_console(quiet=is_quiet()), create_console()
        # Redrawn only on events: a drawing thread would disturb the timing of candidates.
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._directory: Path | None = None
        self._get_seconds_left: Callable[[], float] = lambda: math.inf
        self._metric = self._phase = ""
        self._best: Trial | None = None
        self._trained_count = 0
        self._fraction: float | None = None
        self._drawn_at = 0.0

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._live.stop()
        if (
            self._directory
            and self._directory.exists()
            and isinstance(error, KeyboardInterrupt | OSError | DeviceLost)
        ):
            run = escape_control_characters(quote_argument(str(self._directory)))
            self._console.print(f"Stopped. Go on with: edgenas resume {run}")
            if self._best:
                self._console.print(f"Or train and export the best so far: edgenas export {run}")

    def started(self) -> float:
        return super().started() - min(max(time.time() - psutil.Process().create_time(), 0), 2)

    def begun(
        self, folder: Path, inferences: Sequence[InferredOption], metric: str, left: Callable[[], float]
    ) -> None:
        self._directory, self._metric, self._get_seconds_left = folder, metric, left
        width = max(len(inference.what) for inference in inferences)
        for what, value, option in inferences:
            self._console.print(
                Text.assemble(
                    (f"{what:{width}}  ", "bold"),
                    escape_control_characters(value),
                    (f"  ({option})" * bool(option), "dim"),
                )
            )

    def warn(self, message: str) -> None:
        console = self._warning_console if self._console.quiet else self._console
        console.print(Text.assemble(("Warning: ", "bold yellow"), message))

    def download(self, message: str) -> None:
        self._console.print(message)

    def phase(self, name: str) -> None:
        self._phase, self._fraction = name, None
        self._draw(is_urgent=True)

    def recall(self, trial: Trial) -> None:
        self._trained_count += trial.status != "rejected" and trial.rung == 0

    def trial(self, trial: Trial) -> None:
        self.recall(trial)
        self._draw(is_urgent=False)

    def best_trial(self, trial: Trial) -> None:
        self._best = trial
        self._draw(is_urgent=bool(self._phase))

    def training(self, progress: float) -> None:
        self._fraction = min(progress, 1)
        self._draw(is_urgent=False)

    def _draw(self, is_urgent: bool) -> None:
        live = self._console.is_terminal
        if not is_urgent and time.monotonic() - self._drawn_at < (_REDRAW_SECONDS if live else _LOG_SECONDS):
            return
        self._drawn_at = time.monotonic()
        parts = [self._phase + ("" if self._fraction is None else f" {self._fraction:.0%}")]
        if (left := self._get_seconds_left()) < math.inf:
            parts.append(f"{format_duration(max(left, 0))} left")
        if (best := self._best) and best.score is not None:
            latency = (
                f", {format_cost(best.measures.latency_ms, 'latency_ms')}" if best.measures.latency_ms else ""
            )
            size = f"{format_cost(best.measures.params, 'params')} parameters{latency}"
            parts += [
                f"{self._trained_count} trained",
                f"best: trial {best.trial}, {format_score(best.score, self._metric)}, {size}",
            ]
        if live:
            self._live.update(Text(" | ".join(parts), no_wrap=True, overflow="ellipsis"), refresh=True)
        else:
            self._console.print(" | ".join(parts))
