"""Parse numeric cells with any decimal separator and thousands separator."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

ERROR_VALUE = r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|#+)|Err:\d+"
# A separator followed by three digits can be a decimal or a thousands separator.
AMBIGUOUS_NUMBER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_GROUPED_NUMBER = r"[-+]?[1-9]\d{{0,2}}([{}]\d{{3}})+([{}]\d+)?"
_GROUPING_CHARACTERS = " '\u2019\u00a0\u202f"  # spaces and apostrophes


def check_no_error_values(cells: pd.Series, path: Path) -> None:
    values = cells.drop_duplicates().astype(str)
    error_cells = values[values.str.fullmatch(ERROR_VALUE)]
    if len(error_cells):
        raise ValueError(
            f"Line {error_cells.index[0]} of {path} has the spreadsheet error "
            f"{error_cells.iloc[0]} in {cells.name}."
        )


def parse_numbers(cells: pd.DataFrame, separator: str, path: Path) -> pd.DataFrame:
    if all(dtype.kind in "iuf" for dtype in cells.dtypes):
        return pd.DataFrame(cells.to_numpy(float), columns=cells.columns, copy=False)
    text = cells.astype(object).fillna("").astype(str).stack().str.replace("−", "-")
    text = _normalize_separators(text, separator, path)
    numbers = pd.to_numeric(text, errors="coerce")
    is_invalid = numbers.isna() & ~text.str.lower().isin(["", "nan", "na", "n/a"])
    if is_invalid.any():
        line_number, column = is_invalid.idxmax()
        raise ValueError(
            f"Line {line_number} of {path} has {cells.loc[line_number, column]!r} in "
            f"{column}, which is not a valid number."
        )
    values = numbers.to_numpy(float).reshape(cells.shape)
    return pd.DataFrame(values, columns=cells.columns)


def _normalize_separators(text: pd.Series, separator: str, path: Path) -> pd.Series:
    """Remove thousands separators, and convert decimal commas to decimal points.

    The decimal separator is inferred from the unambiguous cells.
    """
    has_space_grouping = text.str.fullmatch(
        _GROUPED_NUMBER.format(_GROUPING_CHARACTERS, ".,")
    )
    text = text.mask(
        has_space_grouping,
        text[has_space_grouping].str.replace(
            f"[{_GROUPING_CHARACTERS}]", "", regex=True
        ),
    )
    is_unambiguous = ~text.str.fullmatch(AMBIGUOUS_NUMBER)
    has_comma_grouping = text.str.fullmatch(_GROUPED_NUMBER.format(",", "."))
    has_point_grouping = text.str.fullmatch(_GROUPED_NUMBER.format(".", ","))
    has_comma, has_point = (text.str.contains(symbol, regex=False) for symbol in ",.")
    implies_decimal_point = has_comma_grouping | (has_point & ~has_point_grouping)
    if not (is_unambiguous & implies_decimal_point).any():
        implies_decimal_comma = has_point_grouping | has_comma
        if (is_unambiguous & implies_decimal_comma).any():
            text = text.mask(
                has_point_grouping, text[has_point_grouping].str.replace(".", "")
            )
            return text.str.replace(",", ".")
        if separator != ",":
            _check_not_ambiguous(text, has_comma, has_point, path)
    return text.mask(has_comma_grouping, text[has_comma_grouping].str.replace(",", ""))


def _check_not_ambiguous(
    text: pd.Series, has_comma: pd.Series, has_point: pd.Series, path: Path
) -> None:
    """Raise ValueError if a cell has an ambiguous separator.

    A comma is always ambiguous. A point is a decimal separator, unless the cells
    without a point in its column are three-digit integers.
    """
    has_three_digits = text.str.fullmatch(r"[-+]?\d{3}")
    is_integer_column = has_three_digits.groupby(level=1).transform("any")
    is_integer_column &= (
        (has_three_digits | has_point).groupby(level=1).transform("all")
    )
    ambiguous_cells = text[has_comma | (has_point & is_integer_column)]
    if len(ambiguous_cells):
        line_number, column = ambiguous_cells.index[0]
        raise ValueError(
            f"Line {line_number} of {path} has {ambiguous_cells.iloc[0]!r} in "
            f"{column}, whose separator may mark decimals or separate thousands. Save "
            "the table with decimal points and without thousands separators."
        )
