"""The `edgenas` command: its subcommands, and the mapping of errors to exit statuses."""

import atexit
import errno
import gc
import json
import logging
import os
import signal
import sys
from contextlib import suppress
from itertools import takewhile
from typing import Any, NoReturn

import click

from edgenas import __version__
from edgenas.cli import evaluating, inspecting, running, targets
from edgenas.errors import EdgenasError, make_unknown_name_error
from edgenas.shell import escape_control_characters

SIGINT_EXIT_STATUS = 130


class _CommandGroup(click.Group):
    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not args[0].startswith("-") and not ctx.resilient_parsing:
            raise make_unknown_name_error("command", args[0], self.commands)
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="edgenas")
def cli() -> None:
    """Finds the most accurate neural network that fits an edge device, as one verified ONNX file.

    \b
    Example:
      edgenas search digits --max-latency 0.1ms --time 1m --out run
    """


for _command in (*running.COMMANDS, evaluating.evaluate, *inspecting.COMMANDS, targets.targets):
    cli.add_command(_command)


def _print_json_error(message: str, exit_status: int, result: Any = None) -> None:
    """The arguments are searched for --json, since the error may be that they cannot be parsed."""
    if "--json" in takewhile("--".__ne__, sys.argv[1:]):
        fields = result.model_dump(mode="json") if result else {}
        with suppress(OSError):
            click.echo(json.dumps({"error": message, "exit_status": exit_status} | fields))


def _exit_with_error(message: str, exit_status: int, result: Any = None) -> NoReturn:
    message = " ".join(message.splitlines())
    _print_json_error(message, exit_status, result)
    click.echo("Error: " + escape_control_characters(message), err=True)
    sys.exit(exit_status)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(escape_control_characters(record.getMessage()), err=True)


def _skip_final_collection() -> None:
    # Triton, which timm imports, would print each of its frozen objects as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    # Collecting garbage while libraries load, and again at exit, takes a quarter of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)
    logging.getLogger("edgenas").addHandler(_LogHandler())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # User-supplied names may contain characters that the terminal's encoding lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(cli(prog_name="edgenas", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except EdgenasError as error:
        _exit_with_error(str(error), error.exit_status, getattr(error, "result", None))
    except (click.Abort, KeyboardInterrupt):
        _print_json_error("Interrupted", SIGINT_EXIT_STATUS)
        sys.exit(SIGINT_EXIT_STATUS)
    except MemoryError:
        _exit_with_error("This machine ran out of memory", 1)
    except OSError as error:
        path_suffix = f": {os.fsdecode(error.filename)}" if error.filename else ""
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        _exit_with_error(f"{error.strerror or error}{path_suffix}", 1 if is_disk_full else 2)
    except Exception as error:
        _print_json_error(f"Internal error: {error!r}", 1)
        raise
