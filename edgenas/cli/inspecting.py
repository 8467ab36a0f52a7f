"""The commands that look at a model, a run or this machine."""

import json
from dataclasses import asdict
from typing import Any

import click

import edgenas
from edgenas.cli import options
from edgenas.cli.predicting import predict
from edgenas.errors import InputError
from edgenas.units import BYTES, COUNT, MILLISECONDS

_MAX_PROFILE_ROWS = 30


@click.command()
@click.argument("run")
@options.remote
@options.as_json
def verify(run: str, remote: str | None, as_json: bool) -> None:
    """Repeat the parity test. Exit 1 if it fails.

    \b
    Example:
      edgenas verify run
    """
    difference = edgenas.verify(run, remote)
    passed = f"Parity passed: outputs differ by at most {difference:.2g}."
    click.echo(json.dumps({"parity_max_abs": difference}) if as_json else passed)


@click.command()
@click.argument("model")
@options.target
@options.remote
@click.option("--dim", "dims", multiple=True, metavar="NAME=SIZE", help="The size of a free input dimension.")
@options.as_json
def profile(model: str, dims: tuple[str, ...], as_json: bool, **where: Any) -> None:
    """Measure the latency, memory, parameters, MACs and per-block latency of any ONNX file.

    \b
    Example:
      edgenas profile run/model.onnx --target raspberry-pi-4 --remote ssh://pi@raspberrypi
    """
    sizes = {name: size for name, _, size in (dim.rpartition("=") for dim in dims)}
    if not all(name and size.isdecimal() and int(size) for name, size in sizes.items()):
        raise InputError("--dim takes a name and a positive size, as in --dim height=224")
    given = {name: value for name, value in where.items() if value}
    found = edgenas.profile(model, dims={name: int(size) for name, size in sizes.items()}, **given)
    if as_json:
        click.echo(json.dumps(asdict(found), indent=2))
        return
    median, p95 = map(MILLISECONDS.format_value, (found.latency_ms, found.latency_p95_ms))
    click.echo(f"Target   {found.target}, {found.provider}, {found.runtime}")
    click.echo(f"Latency  {median} median, {p95} p95")
    click.echo(f"File     {BYTES.format_value(found.size_bytes)}")
    macs = "" if found.macs is None else f", {COUNT.format_value(found.macs)} MACs"
    click.echo(f"Network  {COUNT.format_value(found.params)} parameters{macs}")
    if found.peak_memory_bytes:
        click.echo(f"Memory   {BYTES.format_value(found.peak_memory_bytes)} added to the process")
    largest = sorted(found.shares, key=found.shares.__getitem__)[-_MAX_PROFILE_ROWS:]
    click.echo(
        "\n"
        + "\n".join(f"{fraction:6.1%}  {name}" for name, fraction in found.shares.items() if name in largest)
    )
    if hidden := len(found.shares) - len(largest):
        click.echo(f"and {hidden} smaller ones; --json lists them all")


@click.command()
@click.argument("run")
@options.as_json
def report(run: str, as_json: bool) -> None:
    """Write report.html, also for a run in progress.

    \b
    Example:
      edgenas report run
    """
    path = edgenas.report(run)
    click.echo(json.dumps({"report": str(path)}) if as_json else f"Wrote {path}")


@click.command()
@options.as_json
def doctor(as_json: bool) -> None:
    """Show the GPU, NVML, ONNX Runtime providers and versions, and how to fix what is missing.

    \b
    Example:
      edgenas doctor
    """
    findings = edgenas.doctor()
    if as_json:
        click.echo(json.dumps([finding._asdict() for finding in findings], indent=2))
        return
    width = max(len(finding.subject) for finding in findings)
    for finding in findings:
        click.echo(f"{'ok   ' if finding.ok else 'FAULT'} {finding.subject:{width}}  {finding.found}")
        if finding.advice:
            click.echo(" " * (width + 8) + finding.advice)


COMMANDS = (verify, predict, profile, report, doctor)
