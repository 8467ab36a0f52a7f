"""The `targets` commands."""

import json
from pathlib import Path

import click

import edgenas
from edgenas.cli import options
from edgenas.errors import InputError
from edgenas.shell import join_command, quote_argument


@click.group()
def targets() -> None:
    """List, show and calibrate the devices that a model can be made for.

    \b
    Example:
      edgenas targets show raspberry-pi-4
    """


@targets.command("list")
@options.as_json
def list_targets(as_json: bool) -> None:
    """List the built-in targets.

    \b
    Example:
      edgenas targets list
    """
    builtin = edgenas.builtin_targets()
    lines = "\n".join(f"{target.name:22}{target.description}" for target in builtin)
    click.echo(json.dumps([target.model_dump() for target in builtin], indent=2) if as_json else lines)


@targets.command("show")
@click.argument("target")
@options.as_json
def show_target(target: str, as_json: bool) -> None:
    """Print a target as TOML, to read or to start your own from.

    \b
    Example:
      edgenas targets show raspberry-pi-4 > my-board.toml
    """
    from edgenas.hardware.target import format_target_toml, load_target

    loaded = load_target(target)
    click.echo(loaded.model_dump_json(indent=2) if as_json else format_target_toml(loaded).rstrip())


@targets.command("calibrate")
@click.argument("target", default="host-cpu")
@options.remote
@click.option("--time", metavar="TIME", default="3m", help="How long to measure. Default: 3m.")
@click.option("--out", metavar="FILE", help="The target file to write. Default: TARGET-calibrated.toml.")
@click.option("--script", metavar="FILE", help="Only write a file to run on the device, such as board.pyz.")
@click.option("--measurements", metavar="FILE", help="Read the .json file that the script wrote.")
@options.as_json
def calibrate_target(
    target: str,
    remote: str | None,
    time: str,
    out: str | None,
    script: str | None,
    measurements: str | None,
    as_json: bool,
) -> None:
    """Measure a device, and write a target file that estimates latency without it.

    \b
    Example:
      edgenas targets calibrate raspberry-pi-4 --remote ssh://pi@raspberrypi --out my-pi.toml

    \b
    Without ssh, run `python3 board.pyz` on the device between these:
      edgenas targets calibrate raspberry-pi-4 --script board.pyz
      edgenas targets calibrate raspberry-pi-4 --measurements board.json --out my-pi.toml
    """
    from edgenas.cli.progress import Progress

    if script:
        if remote or out or measurements:
            raise InputError("--script cannot be combined with --remote, --out or --measurements")
        _write_script(target, script, time, as_json)
        return
    path = Path(out or f"{Path(target).stem}-calibrated.toml")
    with Progress() as progress:
        calibrated = edgenas.calibrate_target(
            target, path, remote=remote, measurements=measurements, time=time, observer=progress
        )
    if as_json:
        click.echo(calibrated.model_dump_json(indent=2))
        return
    for precision, fit in calibrated.calibration.items():
        click.echo(
            f"{precision}: {fit.within_10_percent:.0%} of unseen networks within 10%; "
            f"budgets keep a margin of {fit.margin:.0%}"
        )
    click.echo(f"Wrote {path}. Use it with --target {quote_argument(str(path))}")


def _write_script(target: str, script: str, time: str, as_json: bool) -> None:
    from edgenas.api.target_calibration import write_calibration_script
    from edgenas.cli.progress import Progress

    with Progress() as progress:
        path = write_calibration_script(target, script, time=time, observer=progress)
    measurements = f"{path.stem}.json"
    instructions = (
        f"Wrote {path}. Copy it to the device and run: {join_command(['python3', path.name])}\n"
        f"Then copy {measurements} back and run: "
        + join_command(["edgenas", "targets", "calibrate", target, "--measurements", measurements])
    )
    click.echo(json.dumps({"script": str(path), "measurements": measurements}) if as_json else instructions)
