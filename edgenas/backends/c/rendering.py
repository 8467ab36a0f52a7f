"""The templates, and Python values as C literals."""

import textwrap
from functools import cache

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined


def render_template(name: str, /, **values: object) -> str:
    return _create_environment().get_template(name).render(values)


def format_literal(value: object) -> str:
    """Format a number, a sequence of them, or a dict as a struct's initializer. A str is C source."""
    if isinstance(value, np.ndarray):
        value = value.tolist() if value.dtype != np.float32 else list(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f".{key}={format_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "{" + ", ".join(map(format_literal, value)) + "}"
    if isinstance(value, np.float32):
        return str(value) + "f"
    return str(int(value) if isinstance(value, bool) else value)


def format_string(text: str) -> str:
    """Escape all but plain characters, so that `text` can form no trigraph, comment or directive."""
    encoded = text.encode(errors="replace")
    plain = [
        chr(byte) if byte < 128 and (chr(byte).isalnum() or byte in b" _-.") else None for byte in encoded
    ]
    return '"' + "".join(each or f"\\{byte:03o}" for each, byte in zip(plain, encoded, strict=True)) + '"'


def _format_wrapped_literal(value: object) -> str:
    text = format_literal(value)
    return textwrap.fill(text, 100, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("edgenas.backends.c"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"literal": _format_wrapped_literal, "c_string": format_string}
    return environment
