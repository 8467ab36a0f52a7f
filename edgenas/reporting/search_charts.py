"""Charts of the search: score against each cost, score over time, and the strategy's own figures."""

from collections.abc import Sequence

import numpy as np

from edgenas.records import Trial
from edgenas.reporting.figures import (
    GREY,
    INK,
    PALETTE,
    RED,
    SURFACE,
    Figure,
    escape_label,
    make_axis,
    make_cost_axis,
    make_figure,
    make_time_axis,
    round_values,
)
from edgenas.reporting.formatting import (
    MEASURES,
    capitalize_first,
    format_cost,
    format_duration,
    format_score,
    get_cost_name,
    get_metric_name,
    is_fraction,
)
from edgenas.reporting.pareto import group_by_rung
from edgenas.reporting.view import RunView

_ALWAYS_DRAWN = ("latency_ms", "size_bytes", "ram_bytes")
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "hexagon", "cross")
_FIGURE_NAMES = {"entropy": "Controller entropy", "beta": "Entropy bonus β"}


class SearchCharts:
    def __init__(self, run: RunView, front: Sequence[Trial]) -> None:
        self.run = run
        self.rungs = group_by_rung(run.trials)
        self.scored = [trial for trials in self.rungs.values() for trial in trials]
        self.on_front = {(trial.trial, trial.rung) for trial in front}
        self.score_axis = self._make_score_axis()
        seconds = max((event.elapsed for event in [*run.trials, *run.batches]), default=0.0)
        self.time_axis = make_time_axis("Time into the run", seconds)

    def make_trade_off_charts(self) -> dict[str, Figure]:
        """Return a chart for each cost, by the cost's name."""
        return {
            get_cost_name(measure, self.run.latency_source): self._make_trade_off_chart(measure)
            for measure in MEASURES
            if (measure in _ALWAYS_DRAWN or measure in self.run.budgets)
            and any(getattr(trial.measures, measure) for trial in self.scored)
        }

    def make_progress_chart(self) -> Figure:
        phases: dict[str, dict[int, list[Trial]]] = {}
        for trial in sorted(self.scored, key=lambda trial: trial.elapsed):
            phases.setdefault(trial.phase, {}).setdefault(trial.rung, []).append(trial)
        traces = [
            self._make_best_score_line(trials, _get_times(trials), GREY)
            | {"name": "best of its rung so far", "showlegend": index == 0, "legendgroup": "best"}
            for index, trials in enumerate(self.rungs.values())
        ]
        for index, (phase, rungs) in enumerate(phases.items()):
            for rung, trials in rungs.items():
                marker = {
                    "color": PALETTE[index % len(PALETTE)],
                    "size": self._get_marker_size(),
                    "opacity": 0.8,
                }
                traces.append(
                    self._make_points(
                        trials,
                        _get_times(trials),
                        [format_duration(trial.elapsed) for trial in trials],
                        marker,
                    )
                    | {
                        "name": escape_label(phase),
                        "legendgroup": f"p{index}",
                        "showlegend": rung == min(rungs),
                    }
                )
        return make_figure(traces, self.time_axis, self.score_axis)

    def make_strategy_charts(self) -> dict[str, Figure]:
        """A chart for each figure that the strategy reported with its batches, by the figure's name."""
        charts = {}
        for name in dict.fromkeys(name for batch in self.run.batches for name in batch.figures):
            batches = [batch for batch in self.run.batches if name in batch.figures]
            trace = {
                "x": round_values(batch.elapsed for batch in batches),
                "y": round_values(batch.figures[name] for batch in batches),
                "mode": "lines+markers" if len(batches) < 60 else "lines",
                "line": {"color": PALETTE[0]},
                "hovertemplate": "%{y:.4~r}<extra></extra>",
            }
            title = _FIGURE_NAMES.get(name, capitalize_first(name))
            charts[title] = make_figure([trace], self.time_axis, {"rangemode": "tozero"}, height=230)
        return charts

    def _make_trade_off_chart(self, measure: str) -> Figure:
        def costs(trials: Sequence[Trial]) -> list[float]:
            return round_values(getattr(trial.measures, measure) for trial in trials)

        def make_points(trials: Sequence[Trial], marker: Figure) -> Figure:
            labels = [format_cost(getattr(trial.measures, measure), measure) for trial in trials]
            return self._make_points(trials, costs(trials), labels, marker)

        traces: list[Figure] = []
        exported = []
        for rung, scored in self.rungs.items():
            trials = [trial for trial in scored if getattr(trial.measures, measure)]
            front = [trial for trial in trials if (trial.trial, rung) in self.on_front]
            others = [trial for trial in trials if (trial.trial, rung) not in self.on_front]
            color, group = PALETTE[rung % len(PALETTE)], {"legendgroup": f"r{rung}"}
            solid = {
                "color": color,
                "size": self._get_marker_size() + 2,
                "line": {"color": SURFACE, "width": 1},
            }
            faint = {"color": color, "size": self._get_marker_size() - 1, "opacity": 0.28}
            label = f"rung {rung} ({max(trial.samples for trial in scored):,} samples)"
            traces += [
                make_points(others, faint) | group | {"showlegend": False},
                self._make_best_score_line(trials, costs(trials), color) | group | {"showlegend": False},
                make_points(front, solid) | group | {"name": label},
            ]
            if self.run.result:
                exported += [trial for trial in trials if trial.trial == self.run.result.trial]
        if exported and (result := self.run.result) and exported[-1].architecture != result.architecture:
            # An ensemble has its own costs, and no trial of its own.
            exported = [
                exported[-1].model_copy(update={"measures": result, "score": result.validation_score})
            ]
        if exported and getattr(exported[-1].measures, measure):
            ring = {"symbol": "circle-open", "color": INK, "size": 20, "line": {"width": 2}}
            traces.append(make_points(exported[-1:], ring) | {"name": "exported"})

        budget = self.run.budgets.get(measure)
        drawn = [cost for trace in traces for cost in trace["x"]] + ([budget] if budget else [])
        x = make_cost_axis(get_cost_name(measure, self.run.latency_source), measure, drawn)
        shapes = [_make_budget_line(budget, format_cost(budget, measure))] if budget else []
        return make_figure(traces, x, self.score_axis, height=460, shapes=shapes, showlegend=True)

    def _make_points(
        self, trials: Sequence[Trial], x: list[float], x_labels: list[str], marker: Figure
    ) -> Figure:
        """Draw the trials of one rung. The page adds each architecture, whose text is stored once."""
        rung = trials[0].rung if trials else 0
        return {
            "x": x,
            "y": round_values(_get_scores(trials)),
            "customdata": [trial.trial for trial in trials],
            "hovertext": [
                f"{format_score(score, self.run.metric)}, {label}"
                for score, label in zip(_get_scores(trials).tolist(), x_labels, strict=True)
            ],
            "mode": "markers",
            "marker": {"symbol": _SYMBOLS[rung % len(_SYMBOLS)]} | marker,
            "hovertemplate": f"<b>Trial %{{customdata}}</b>, rung {rung}<br>"
            "%{hovertext}<br>%{text}<extra></extra>",
        }

    def _make_best_score_line(self, trials: Sequence[Trial], x: list[float], color: str) -> Figure:
        """Return the best score reached at or before each x."""
        sign = 1 if self.run.higher_is_better else -1
        gains = sign * _get_scores(trials)
        order = np.lexsort((-gains, x))
        best = np.maximum.accumulate(gains[order])
        steps = np.diff(best, prepend=-np.inf) > 0
        steps[-1:] = True
        return {
            "x": np.array(x)[order][steps].tolist(),
            "y": round_values(sign * best[steps]),
            "mode": "lines",
            "line": {"shape": "hv", "color": color, "width": 1.5},
            "hoverinfo": "skip",
        }

    def _make_score_axis(self) -> Figure:
        title = f"Validation {get_metric_name(self.run.metric)}"
        if is_fraction(self.run.metric):
            return make_axis(title, tickformat=".2~%")
        # An error has no upper bound, and one wild training would flatten all the others.
        near = np.empty(0)
        for scores in map(_get_scores, self.rungs.values()):
            distances = np.abs(scores - (scores.max() if self.run.higher_is_better else scores.min()))
            near = np.append(near, scores[distances <= 10 * np.median(distances)])
        if len(near) == len(self.scored) or not np.ptp(near):
            return make_axis(title)
        margin = 0.06 * np.ptp(near)
        return make_axis(
            f"{title} (outliers cut off)", range=round_values([near.min() - margin, near.max() + margin])
        )

    def _get_marker_size(self) -> int:
        return 8 if len(self.scored) < 1000 else 5


def _get_times(trials: Sequence[Trial]) -> list[float]:
    return [round(trial.elapsed, 2) for trial in trials]


def _get_scores(trials: Sequence[Trial]) -> np.ndarray:
    return np.array([trial.score for trial in trials], dtype=float)


def _make_budget_line(x: float, text: str) -> Figure:
    position = {
        "textposition": "start",
        "textangle": 0,
        "xanchor": "right",
        "yanchor": "bottom",
        "padding": 6,
    }
    label = {"text": f"budget {text}", "font": {"color": RED}} | position
    line = {"color": RED, "dash": "dash", "width": 1.5}
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line, "label": label}
