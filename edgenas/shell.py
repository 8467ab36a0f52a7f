"""Quotes and escapes user input for shell commands and terminal output."""

import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path, PurePath

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WINDOWS_UNQUOTED = re.compile(r"[\w+=:./\\-]+")
# What PowerShell or cmd.exe interprets between double quotes. PowerShell also accepts typographic quotes.
_WINDOWS_INTERPOLATED = re.compile(r'[$`%!"“”„]|\\$')


def quote_argument(argument: str) -> str:
    """On Windows, the result suits PowerShell, and cmd.exe too unless it needs single quotes."""
    if sys.platform != "win32":
        return shlex.quote(argument)
    if _WINDOWS_UNQUOTED.fullmatch(argument):
        return argument
    if not _WINDOWS_INTERPOLATED.search(argument):
        return f'"{argument}"'
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", argument) + "'"


def escape_control_characters(text: str) -> str:
    """Return `text` with terminal control characters replaced by escapes such as \\x1b."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten_path(path: str | PurePath) -> str:
    """Return `path` without the directories that could name a user: relative, or else its last part."""
    if not (expanded := Path(path).expanduser()).is_absolute():
        return str(path)
    return str(expanded.relative_to(Path.cwd())) if expanded.is_relative_to(Path.cwd()) else expanded.name


def join_command(arguments: Iterable[str]) -> str:
    return " ".join(map(quote_argument, arguments))
