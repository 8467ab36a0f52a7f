import pytest

from edgenas.errors import InputError
from edgenas.units import BYTES, COUNT, MILLISECONDS, SECONDS


@pytest.mark.parametrize(
    ("quantity", "text", "value"),
    [
        (SECONDS, "1h30m", 5400),
        (SECONDS, " 2 MIN ", 120),
        (MILLISECONDS, "300µs", 0.3),
        (MILLISECONDS, ".5 ms", 0.5),
        (COUNT, "174K", 174_000),
        (COUNT, 4614, 4614),
        (COUNT, "1e6", 1e6),
        (BYTES, "200kb", 200_000),
        (BYTES, "64KiB", 65_536),
    ],
)
def test_parse_accepts_common_spellings(quantity, text, value):
    assert quantity.parse(text) == pytest.approx(value)


@pytest.mark.parametrize("text", [10, "10", "", "0s", "-1s", "1,5m", "nan", "1e999s", "5 parsecs", "1m 30"])
def test_a_time_needs_a_positive_number_and_a_unit(text):
    with pytest.raises(InputError, match=r"\(s, m, h\)"):
        SECONDS.parse(text)
