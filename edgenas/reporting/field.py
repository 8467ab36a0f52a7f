"""The charts of a model of signals: its score against noise, and its misses against its false alarms."""

from edgenas.records import EventTest, Result
from edgenas.reporting.figures import BLUE, ORANGE, Figure, make_axis, make_figure, round_values
from edgenas.reporting.formatting import capitalize_first, format_score, get_metric_name

_UNKNOWN_RATE_INPUTS = 1000


def make_noise_chart(result: Result) -> Figure:
    scores = result.noise_scores
    line = {
        "x": ["no noise" if each.snr_db is None else f"{each.snr_db:g} dB" for each in scores],
        "y": round_values(each.score for each in scores),
        "text": [format_score(each.score, result.metric) for each in scores],
        "mode": "lines+markers+text",
        "textposition": "top center",
        "cliponaxis": False,
        "marker": {"color": BLUE},
        "hoverinfo": "skip",
    }
    is_fraction = format_score(1.0, result.metric).endswith("%")
    y_axis = make_axis(
        capitalize_first(get_metric_name(result.metric)), tickformat=".1~%" if is_fraction else ""
    )
    return make_figure([line], make_axis("Signal-to-noise ratio", type="category"), y_axis, showlegend=False)


def make_event_chart(test: EventTest) -> Figure:
    factor = 3600 / test.seconds if test.seconds else _UNKNOWN_RATE_INPUTS / test.input_count
    unit = "an hour" if test.seconds else f"in {_UNKNOWN_RATE_INPUTS:,} window lengths"

    def make_trace(name: str, thresholds: list[float], **style: object) -> Figure:
        rates = [each for each in test.rates if each.threshold in thresholds]
        return {
            "name": name,
            "x": round_values(factor * each.false_alarm_count for each in rates),
            "y": round_values(each.miss_count / test.event_count for each in rates),
            "text": [
                f"--threshold {each.threshold:g}: {each.miss_count} missed, {each.false_alarm_count} false"
                for each in rates
            ],
            "hovertemplate": "%{text}<extra></extra>",
            **style,
        }

    thresholds = [each.threshold for each in test.rates]
    traces = [
        make_trace("thresholds", thresholds, mode="lines+markers", marker={"color": BLUE}),
        make_trace("the default", [test.threshold], mode="markers", marker={"color": ORANGE, "size": 13}),
    ]
    return make_figure(
        traces,
        make_axis(f"False alarms {unit}", rangemode="tozero"),
        make_axis("Events missed", rangemode="tozero", tickformat=".1~%"),
    )
