"""The commands that train."""

import json
from pathlib import Path
from typing import Any

import click

import edgenas
from edgenas.cli import options
from edgenas.cli.results import print_result


def _run_and_print_summary(function: str, as_json: bool, *arguments: Any, **settings: Any) -> None:
    from edgenas.cli.progress import Progress
    from edgenas.cli.summary import format_summary

    def run_with_progress() -> Any:
        with Progress() as progress:
            run = getattr(edgenas, function)(*arguments, observer=progress, **settings)
        click.echo(err=True, nl=not options.is_quiet())
        return run

    print_result(run_with_progress, format_summary, as_json)


@click.command()
@click.argument("data")
@options.run
@options.searching
@options.as_json
def search(data: str, as_json: bool, no_pretrained: bool, **settings: Any) -> None:
    """Search, train the best trial, export it, verify it and report.

    DATA is an .npz, a table, a directory of images, audio or sensor recordings, or one of: digits,
    breast-cancer, mnist, fashion-mnist, cifar10, cifar100, california-housing.

    \b
    Examples:
      edgenas search digits --max-latency 0.1ms --time 1m --out run
      edgenas search machines.csv --label failed --max-size 20KB --int8
    """
    settings |= {"pretrained": False} if no_pretrained else {}
    _run_and_print_summary("search", as_json, data, **settings)


@click.command()
@click.argument("data")
@click.option(
    "--arch", metavar="TEXT", required=True, help="Blocks, or resnet8, resnet20, mobilenetv2 or ds-cnn."
)
@options.run
@options.as_json
def train(data: str, as_json: bool, **settings: Any) -> None:
    """Train and export one given architecture.

    \b
    Examples:
      edgenas train digits --arch resnet8 --time 30s
      edgenas train digits --arch 'conv(16) conv(32,pool=max) gap' --epochs 20
    """
    _run_and_print_summary("train", as_json, data, **settings)


@click.command()
@click.argument("run")
@click.option("--time", metavar="TIME", help="More time, also for a run that has finished.")
@click.option("--data", metavar="DATA", help="Where the data is now, if it has moved.")
@click.option("--test", metavar="DATA", help="Where the test data is now, if it has moved.")
@options.as_json
def resume(run: str, as_json: bool, **settings: Any) -> None:
    """Go on after a stop or a crash.

    \b
    Example:
      edgenas resume run --time 20m
    """
    _run_and_print_summary("resume", as_json, run, **settings)


@click.command()
@click.argument("run")
@click.option("--trial", type=int, metavar="N", help="Train this trial into RUN/trial-N.")
@click.option("--time", metavar="TIME", help="Time for that training. Default: the run's own.")
@click.option(
    "--fixed-batch",
    type=int,
    metavar="N",
    help="Write model-batchN.onnx, for runtimes that need a fixed batch.",
)
@click.option("--out", metavar="PATH", help="Another file for the model, or another directory for a trial.")
@click.option("--data", metavar="DATA", help="Where the data is now, if it has moved.")
@click.option("--test", metavar="DATA", help="Where the test data is now, if it has moved.")
@options.min_score
@options.as_json
def export(run: str, as_json: bool, **settings: Any) -> None:
    """Export the best trial's model again, or train and export another trial.

    For a run that was stopped, it trains and exports the best trial so far.

    \b
    Examples:
      edgenas export run --trial 12 --time 2m
      edgenas export run --fixed-batch 1
    """
    from edgenas.cli.progress import Progress
    from edgenas.cli.summary import format_test_score
    from edgenas.reporting.formatting import get_metric_name

    with Progress() as progress:
        path = edgenas.export(run, observer=progress, **settings)
    # With --out, the run's own model can be a file in any directory.
    exported = edgenas.open_run(run if path == Path(settings["out"] or "") else path.parent)
    scores = exported.model_dump(include={"metric", "test_score", "test_interval", "baseline_score"})
    text = f"Wrote {path}\nTest {get_metric_name(exported.metric)}: {format_test_score(exported)}"
    click.echo(json.dumps({"model": str(path)} | scores) if as_json else text)


COMMANDS = (search, train, resume, export)
