"""Pieces shared by the charts. A figure is a plain Plotly dict: its Python classes take long to load."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

from edgenas.reporting.formatting import capitalize_first, format_cost, format_duration

Figure = dict[str, Any]

# Variables of report.css, which the page resolves for its theme. Charts use no other colors.
BLUE, ORANGE, RED, GREY, INK, SURFACE = (
    f"var(--{name})" for name in ("blue", "orange", "red", "grey", "ink", "surface")
)
PALETTE = (
    BLUE,
    ORANGE,
    *(f"var(--{name})" for name in ("green", "purple", "pink", "slate", "olive", "cyan")),
)

_TIME_STEPS_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21_600)
_MAX_TICKS = 6


def escape_label(text: str, limit: int = 40) -> str:
    """Shorten `text` to `limit` characters and escape it, since Plotly reads labels as HTML."""
    if len(text) > limit:
        # Names that share a prefix usually differ at the end.
        text = f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"
    return html.escape(text, quote=False)


def round_values(values: Iterable[float]) -> list[float]:
    """Round `values` to 7 significant digits, which keeps the page small."""
    return [float(f"{value:.7g}") for value in values]


def make_axis(title: str, **settings: Any) -> Figure:
    return {"title": {"text": escape_label(title, 60)}, **settings}


def make_cost_axis(name: str, measure: str, costs: Sequence[float]) -> Figure:
    """Return a log axis for positive `costs`, whose ticks are written as the tables write `measure`."""
    low, high = min(costs) / 1.15, max(costs) * 1.15
    powers = [10.0**exponent for exponent in range(math.floor(math.log10(low)), math.ceil(math.log10(high)))]
    for factors in (
        (1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9),
        (1, 1.5, 2, 3, 5, 7),
        (1, 2, 5),
        (1,),
    ):
        ticks = round_values(
            each * power for power in powers for each in factors if low <= each * power <= high
        )
        if len(ticks) <= _MAX_TICKS:
            break
    return make_axis(
        f"{capitalize_first(name)} (log scale)",
        type="log",
        range=[math.log10(low), math.log10(high)],
        tickvals=ticks,
        ticktext=[format_cost(tick, measure) for tick in ticks],
    )


def make_time_axis(title: str, max_seconds: float) -> Figure:
    """Return an axis of seconds, whose ticks are written as the tables write durations."""
    steps = (step for step in _TIME_STEPS_SECONDS if max_seconds / step < _MAX_TICKS)
    step = next(steps, 3600 * math.ceil(max_seconds / 3600 / (_MAX_TICKS - 1)))
    ticks = round_values(step * index for index in range(_MAX_TICKS + 1))
    labels = [format_duration(tick).removesuffix(" 0 s").removesuffix(" 0 min") for tick in ticks]
    return make_axis(title, tickvals=ticks, ticktext=labels, rangemode="tozero")


def make_reference_line(x: list[float], y: list[float], name: str) -> Figure:
    """Return a dashed line to compare the data with."""
    line = {"color": GREY, "dash": "dash", "width": 1.5}
    return {"x": x, "y": y, "name": name, "mode": "lines", "line": line, "hoverinfo": "skip"}


def make_figure(traces: list[Figure], x: Figure, y: Figure, height: int = 380, **layout: Any) -> Figure:
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y, "height": height, **layout}}
