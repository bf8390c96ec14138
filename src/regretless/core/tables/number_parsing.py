"""Parsing of numbers in locale formats: 1,234.5, 1.234,5, 1 234,5, 12% and true."""

import polars as pl

_EXPONENT = r"(e[-+]?\d+)?"
_AMBIGUOUS_PERIOD = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
_DECIMAL_COMMA = r"^[-+]?0,|,(\d{1,2}|\d{4,})$"


def parse_number_candidates(text: pl.Series, *, allow_period_separator: bool) -> list[pl.Series]:
    """Return `text` parsed with a decimal point and, if the result could differ, with a decimal comma.

    A cell that is invalid under a convention is null in that candidate. In a column without commas, 1.234 can
    mean 1234 only with `allow_period_separator`.
    """
    parsed = text.cast(pl.Float64, strict=False)
    if parsed.null_count() == text.null_count() and not (
        allow_period_separator and text.str.contains(_AMBIGUOUS_PERIOD).any()
    ):
        return [parsed]
    if text.str.contains(_DECIMAL_COMMA).any() and not text.str.contains(".", literal=True).any():
        parsed = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if parsed.null_count() == text.null_count():
            return [parsed]
    # Rewards, counts and propensities repeat, so each distinct text is parsed once.
    distinct_texts = text.drop_nulls().unique()
    cleaned = distinct_texts.str.normalize("NFKC").str.strip_chars().str.to_lowercase().str.replace("−", "-")
    cleaned = cleaned.replace({"true": "1", "false": "0"})
    conventions = [(".", ",")]
    if allow_period_separator or cleaned.str.contains(",", literal=True).any():
        conventions.append((",", "."))
    return [
        text.replace_strict(
            distinct_texts,
            _parse_with_separators(cleaned, *separators),
            default=None,
            return_dtype=pl.Float64,
        )
        for separators in conventions
    ]


def _parse_with_separators(cells: pl.Series, decimal_separator: str, group_separator: str) -> pl.Series:
    digits = pl.first().str.strip_suffix("%").str.strip_chars_end()
    group_pattern = f"[{group_separator} '’]"
    # Groups of two digits are the Indian format: 12,34,567.
    integer_pattern = rf"(\d*|[1-9]\d{{0,2}}({group_pattern}\d{{2}})*({group_pattern}\d{{3}})+)"
    is_valid = digits.str.contains(
        rf"^[-+]?({integer_pattern}([{decimal_separator}]\d*)?{_EXPONENT}|nan|inf|infinity)$"
    )
    value = digits.str.replace_all(group_pattern, "").str.replace(",", ".").cast(pl.Float64, strict=False)
    divisor = pl.when(pl.first().str.ends_with("%")).then(100.0).otherwise(1.0)
    return cells.to_frame().select(pl.when(is_valid).then(value / divisor)).to_series()
