"""The fast path of ``read_table`` agrees with the row-by-row parser."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nested_decoder._utils import text_tables
from nested_decoder.cli._sample_tables import read_sample_table, select_features

VALID_ROWS = [
    ["a", "1.5", "2", "g1"],
    ["NA", "-3e2", "7", "g2"],
    ["01", "0.25", "9", "g1"],
]
IRREGULAR_CELLS = [
    "",
    " 4 ",
    "n/a",
    "NaN",
    "1,5",
    "x",
    "True",
    "−2",
    "inf",
    '"5"',
    '"a\nb"',
]
HEADER = ["label", "u", "v", "group"]


def read_table_or_error(path):
    try:
        table, names = read_sample_table(path, ["label", "group"])
        other_columns = table.drop(columns=names)
        features = select_features(other_columns, path, *table[names].to_numpy().T)
    except ValueError as error:
        return str(error)
    return table[names].to_csv(), features.to_csv()


@settings(max_examples=300)
@given(
    separator=st.sampled_from(",;\t"),
    preamble=st.sampled_from(["", "\ufeff", "A title\n\n", '"A title\n']),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    cell_edits=st.lists(
        st.tuples(
            st.integers(0, 5), st.integers(0, 3), st.sampled_from(IRREGULAR_CELLS)
        ),
        max_size=2,
    ),
    row_insertions=st.lists(
        st.tuples(
            st.integers(0, 6),
            st.sampled_from(
                [
                    [],
                    [""] * 4,
                    [""] * 6,
                    HEADER,
                    VALID_ROWS[0][:2],
                    [*VALID_ROWS[0], "8"],
                ]
            ),
        ),
        max_size=2,
    ),
)
def test_read_table_fast_path_matches_fallback(
    tmp_path_factory, separator, preamble, line_ending, cell_edits, row_insertions
):
    body = [list(row) for row in VALID_ROWS * 2]
    for row_index, column_index, text in cell_edits:
        body[row_index][column_index] = text
    for index, row in row_insertions:
        body.insert(index, row)
    path = tmp_path_factory.getbasetemp() / "table.csv"
    text = preamble + "".join(
        separator.join(row) + line_ending for row in [HEADER, *body]
    )
    path.write_bytes(text.encode())
    fast_result = read_table_or_error(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_tables, "read_regular_table", lambda *_: None)
        assert fast_result == read_table_or_error(path)


def test_read_table_fast_path_parses_numbers(tmp_path):
    pd.DataFrame(VALID_ROWS, columns=HEADER).to_csv(tmp_path / "table.csv")
    table, _ = read_sample_table(tmp_path / "table.csv", ["label", "group"])
    assert table["u"].tolist() == [1.5, -300, 0.25]
    assert table["label"].tolist() == ["a", "NA", "01"]
