"""The options that several commands share. Their values are checked by the Python API, not here."""

from collections.abc import Callable
from typing import Any

import click


def _combine_options[Command: Callable[..., Any]](
    *options: Callable[[Command], Command],
) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def _make_option[Command: Callable[..., Any]](
    name: str, metavar: str, text: str, **settings: Any
) -> Callable[[Command], Command]:
    return click.option(name, metavar=metavar, help=text, **settings)


def is_quiet() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get("quiet"))


quiet = click.option(
    "--quiet",
    "-q",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, value: context.meta.update(quiet=value),
    help="Print no progress: only the result, warnings and errors.",
)
as_json = _combine_options(
    click.option("--json", "as_json", is_flag=True, help="Print the result, or the error, as JSON."), quiet
)
min_score = _make_option(
    "--min-score", "SCORE", "Exit 1 if the score is worse than this, such as 0.9 or 90%."
)
remote = _make_option("--remote", "URL", "Measure on the device itself: ssh://user@host:port.")
target = _make_option("--target", "NAME|FILE", "What the model will run on. Default: host-cpu, one thread.")
label = _make_option(
    "--label",
    "COLUMN",
    "The column to predict; repeat it for several outputs.",
    multiple=True,
    callback=lambda _, __, names: names if names[1:] else next(iter(names), None),
)
ignore = _make_option(
    "--ignore",
    "COLUMN",
    "A column to leave out; may be repeated.",
    multiple=True,
    callback=lambda _, __, names: names or None,
)

run = _combine_options(
    _make_option("--out", "RUN", "The directory for the run. Default: runs/<data>."),
    _make_option("--time", "TIME", "Wall time for the whole command, such as 90s or 1h. Default: 10m."),
    _make_option(
        "--epochs", "N", "The length of the final training. Default: what the time allows.", type=float
    ),
    _make_option("--max-latency", "TIME", "Budget for one inference, such as 0.5ms."),
    _make_option("--max-params", "COUNT", "Budget for parameters, such as 174k."),
    _make_option("--max-macs", "COUNT", "Budget for multiply-accumulates, such as 5M."),
    _make_option("--max-size", "SIZE", "Budget for the file, such as 200KB."),
    _make_option("--max-flash", "SIZE", "Budget for a microcontroller's code and weights, such as 128KB."),
    _make_option("--max-ram", "SIZE", "Budget for live activations, the input included, such as 64KB."),
    target,
    _make_option("--clock-mhz", "MHZ", "A microcontroller's clock. Default: the target's.", type=float),
    remote,
    click.option("--int8", is_flag=True, default=None, help="Export an int8 model; the budgets apply to it."),
    _make_option(
        "--max-int8-drop", "POINTS", "What int8 may cost in validation score. Default: 1.", type=float
    ),
    label,
    _make_option(
        "--task",
        "NAME",
        "classification, regression, multi-label, multi-output or anomaly. Default: inferred.",
    ),
    click.option(
        "--detect-unknown", is_flag=True, default=None, help="Give a classifier a last class, unknown."
    ),
    _make_option(
        "--false-alarm-rate",
        "RATE",
        "The fraction of normal samples that may be flagged. Default: 0.01.",
        type=float,
    ),
    _make_option(
        "--normal",
        "CLASS",
        "For --task anomaly: a class that is normal; may be repeated. Default: inferred.",
        multiple=True,
        callback=lambda _, __, names: names or None,
    ),
    _make_option("--metric", "NAME", "accuracy, balanced-accuracy, f1, auprc, auroc, mse, mae or r2."),
    _make_option("--group", "COLUMN|REGEX", "Keeps each subject or speaker on one side of every split."),
    _make_option(
        "--split",
        "NAME",
        "auto (default) detects groups, time order and near-duplicates; or random, or time.",
    ),
    _make_option("--test", "DATA", "Test data. Default: the data's own test part, or a split."),
    _make_option("--weight", "COLUMN", "A column of row weights."),
    ignore,
    _make_option(
        "--background",
        "CLASS",
        "A class of audio or sensor data that is no event; may be repeated. Default: by name, such as noise.",
        multiple=True,
        callback=lambda _, __, names: names or None,
    ),
    _make_option("--window", "ROWS", "Cuts sensor recordings into windows of this length.", type=int),
    _make_option("--hop", "ROWS", "The step between windows.", type=int),
    _make_option(
        "--input-size", "PIXELS", "The longer side of the model's images. Default: searched.", type=int
    ),
    _make_option(
        "--sample-rate",
        "HZ",
        "The rate of the model's audio. Default: from where the classes differ.",
        type=int,
    ),
    _make_option("--preset", "NAME", "A paper's settings: paper, hivenas, hivenas-b or hivenas-c."),
    _make_option("--config", "FILE", "A TOML file of options; the command line overrides it."),
    _make_option("--warm-start", "RUN", "Start from that run's network and weights, and keep its options."),
    _make_option(
        "--pareto-models", "N", "Also export N models from small to large, in RUN/pareto.", type=int
    ),
    min_score,
    _make_option("--seed", "N", "Default: 0.", type=int),
    _make_option("--device", "NAME", "What trains: auto, cpu, cuda, cuda:N or mps. Default: auto."),
    _make_option("--max-gpu-memory", "SIZE", "The most memory that training takes on each GPU."),
)

searching = _combine_options(
    _make_option("--trials", "N", "Train this many candidates, instead of searching for a time.", type=int),
    _make_option(
        "--strategy",
        "NAME",
        "hybrid (default), transformer, lstm, abc, hivenas, annealing, genetic or random.",
    ),
    _make_option(
        "--pretrained", "NAME|FILE", "A timm model to start from. Default: MobileNetV3, for images."
    ),
    click.option("--no-pretrained", is_flag=True, help="Train from scratch, and download nothing."),
    _make_option("--space", "NAME|FILE", "auto (default), paper, hivenas or a TOML file."),
    _make_option(
        "--depth-penalty", "POINTS", "What each layer costs in the reward. Default: 0.02.", type=float
    ),
    _make_option(
        "--latency-weight", "POINTS", "What doubling the latency costs in the reward. Default: 0.", type=float
    ),
    _make_option("--zero-cost", "NAME", "Screens candidates before training: synflow, fisher or naswot."),
    _make_option(
        "--workers",
        "N",
        "Candidates trained at once. Default: one for each core, up to 8, or 4 for each GPU.",
        type=int,
    ),
    _make_option("--ray", "ADDRESS", "Train candidates on a Ray cluster: HOST:PORT."),
)
