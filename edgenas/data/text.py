"""Normalization, ordering and formatting of column names and category values."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_INTEGRAL_DECIMAL = re.compile(r"(-?\d+)[.,]0{1,2}")
# Two letters, or a formula or unit with a capital after a lowercase letter.
_CASE_SENSITIVE_CODE = re.compile(r"[A-Za-z]{2}\d*|(?=.{,6}$).*[a-z]\d*[A-Z].*")
_ASCII_PUNCTUATION = str.maketrans("‘’“”–—−", "''\"\"---")
_ZERO_WIDTH_CHARACTERS = str.maketrans("", "", "\0\ufeff\u200b")


def normalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).translate(_ZERO_WIDTH_CHARACTERS).split())


def _normalize_compatibility(text: str) -> str:
    return normalize_text(unicodedata.normalize("NFKC", text).translate(_ASCII_PUNCTUATION))


def make_value_key(text: str) -> str:
    """Return a key that is equal for variants: Male, male and "male." Single letters keep their case."""
    text = _normalize_compatibility(text)
    if match := _INTEGRAL_DECIMAL.fullmatch(text):
        return match[1]
    return text.casefold().removesuffix(".") if len(text) > 1 else text


def make_name_key(name: str) -> str:
    """Return a key that is equal for variants of a column name: SibSp, sib_sp and "Sib Sp"."""
    return re.sub(r"[\s_]", "", _normalize_compatibility(name).casefold())


def list_canonical_values(
    spellings: Sequence[str], counts: Iterable[int], keeps_codes: bool = True
) -> list[str]:
    """Return the most frequent spelling of each value, in natural order.

    With `keeps_codes`, short codes such as CO and Co stay distinct, unless other values vary in case too.
    """
    variants: dict[str, list[str]] = {}
    for _, spelling in sorted(zip((-count for count in counts), spellings, strict=True)):
        variants.setdefault(make_value_key(spelling), []).append(normalize_text(spelling))
    codes = {
        key
        for key, forms in variants.items()
        if key != "ok" and any(map(_CASE_SENSITIVE_CODE.fullmatch, forms))
    }
    has_inconsistent_case = "yes" in variants or any(
        len(set(variants[key])) > 1 for key in variants.keys() - codes
    )
    ordered = [(key, variants[key]) for key in sorted(variants, key=make_natural_sort_key)]
    return [
        spelling
        for key, forms in ordered
        for spelling in (
            sorted(set(forms)) if keeps_codes and key in codes and not has_inconsistent_case else forms[:1]
        )
    ]


def make_natural_sort_key(text: str) -> tuple[list[tuple[int, str]], str]:
    """Return a sort key that puts take2 before take10."""
    tokens = re.split(r"([0-9]+)", text)
    numbers = [(len(token.lstrip("0")), token.lstrip("0")) for token in tokens]
    return [numbers[index] if index % 2 else (0, token) for index, token in enumerate(tokens)], text


def format_number(number: float) -> str:
    return str(int(number)) if float(number).is_integer() else str(number)


def format_truncated_list(names: Sequence[object], max_count: int = 5) -> str:
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(str, names[:max_count])) + suffix


def summarize_error(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
