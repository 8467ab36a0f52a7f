"""Parses and formats quantities with units, such as 0.5ms, 174k, 200KB and 1h30m."""

import re
from dataclasses import dataclass

from edgenas.errors import InputError

_TERM = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-zµμ]*)\s*")


@dataclass(frozen=True)
class Quantity:
    name: str
    example: str
    display_units: dict[str, float]
    unit_aliases: dict[str, float]

    def parse(self, value: str | float) -> float:
        units = {unit.lower(): scale for unit, scale in (self.display_units | self.unit_aliases).items()}
        text = str(value).lower()
        terms = _TERM.findall(text)
        is_sum = len(terms) == 1 or all(unit for _, unit in terms)
        if terms and is_sum and not _TERM.sub("", text) and all(unit in units for _, unit in terms):
            total = sum(float(number) * units[unit] for number, unit in terms)
            if 0 < total < 1e18:
                return total
        names = ", ".join(filter(None, self.display_units))
        raise InputError(
            f"{value!r} is not a {self.name}: give a positive number with a unit ({names}), "
            f"as in {self.example}"
        )

    def format_value(self, value: float) -> str:
        smaller_units = [unit for unit, scale in self.display_units.items() if scale <= value]
        unit = smaller_units[-1] if smaller_units else next(iter(self.display_units))
        number = value / self.display_units[unit]
        return f"{number:.0f}{unit}" if number >= 100 else f"{number:.3g}{unit}"


SECONDS = Quantity(
    "time", "10m", {"s": 1, "m": 60, "h": 3600}, {"sec": 1, "min": 60, "mins": 60, "hr": 3600, "d": 86400}
)
MILLISECONDS = Quantity("latency", "0.5ms", {"us": 1e-3, "ms": 1, "s": 1e3}, {"µs": 1e-3, "μs": 1e-3})
COUNT = Quantity("count", "174k", {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}, {})
BYTES = Quantity(
    "size",
    "200KB",
    {"B": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9},
    {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30},
)

# The cost metric that each hard budget bounds, and its quantity.
BUDGET_UNITS = {
    "latency_ms": MILLISECONDS,
    "params": COUNT,
    "macs": COUNT,
    "size_bytes": BYTES,
    "ram_bytes": BYTES,
}
