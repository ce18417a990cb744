import contextlib

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idealobs.studies.errors import InputError
from idealobs.studies.importers.table import read_table

EXPECTED = {"name": ["a b", "c", "d"], "truth": [0, 1, 1], "score": [-1.5, 2.25, 3]}


def read_content(directory, content):
    path = directory / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path).cells


@pytest.mark.parametrize(
    "text",
    [
        "name,truth,score\na b,0,-1.5\nc,1,2.25\nd,1,3",
        "\ufeffsep=;\r\nname;truth;score\r\na b;0;-1,5\r\nc;1;2,25\r\nd;1;3\r\n",
        "name\ttruth\tscore\ra b\t0\t\N{MINUS SIGN}1.5\rc\t1\t2.25\rd\t1\t3e0\r",
        'name truth  score\n"a b" 0 -1.5\nc   1 2.25\nd   1 3\n',
        "Run 3, by the lab\nDate,2024\n\n name , truth ,score,\n a b ,0, -1.5,\n,,,\nc,1,2.25,\n\nd,1,3,\n\n",
        ',name,truth,score\n0,"a b","0","-1,5"\n1,c,1,"2,25"\n2,d,1,3\n',
        '# Scores of the second run\n# v2\n# name truth score\n"a b" 0 -1.5\nc 1 2.25\nd 1 3\n',
        '"name" "truth" "score" \n"1" "a b" 0 -1.5 \n"2" "c" 1 2.25 \n"3" "d" 1 3 \n',
        "# name,truth,score\na b,0,-1.5\nc,1,2.25\nd,1,3\n",
        "#name\ttruth\tscore\na b\t0\t-1.5\nc\t1\t2.25\nd\t1\t3\n",
        '# Scores of the second run\nname truth score\n"a b" 0 -1.5\nc 1 2.25\nd 1 3\n',
        '"name","truth","score"\n"x","a b",0,-1.5\n"y","c",1,2.25\n"z","d",1,3\n',
        "name\ttruth\tscore\n1\ta b\t0\t-1.5\n2\tc\t1\t2.25\n3\td\t1\t3\n",
    ],
)
def test_read_table_text_dialect_matches_clean_file(tmp_path, text):
    assert read_content(tmp_path, text).to_dict("list") == EXPECTED


def test_read_table_cover_sheet_and_title_are_skipped(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as workbook:
        pd.DataFrame({"About": ["Scores"]}).to_excel(workbook, sheet_name="Cover", index=False)
        pd.DataFrame(EXPECTED).to_excel(workbook, sheet_name="Data", index=False, startrow=2, startcol=1)
        workbook.sheets["Data"]["A1"] = "Reader study"
    table = read_table(tmp_path / "book.xlsx").cells
    assert table.to_dict("list") == EXPECTED
    assert table.index.tolist() == [4, 5, 6]


def test_read_table_text_only_keeps_header_and_line_numbers(tmp_path):
    table = read_content(tmp_path, "Our phantoms\nheart,defect\nh1.npy,d1.npy\n\nh2.npy,d2.npy\n")
    assert table.heart.to_dict() == {3: "h1.npy", 5: "h2.npy"}


def test_read_table_ambiguous_comma_stays_text(tmp_path):
    assert read_content(tmp_path, "a;b\n0;987\n1;1,234\n").b.tolist() == ["987", "1,234"]
    assert read_content(tmp_path, "a;b\n0;1,500.5\n1;1,234\n").b.tolist() == [1500.5, 1234]


def test_read_table_single_column_with_spaces_is_not_split(tmp_path):
    expected = {"labels": ["big one.nii", "big two.nii"]}
    assert read_content(tmp_path, "labels\nbig one.nii\nbig two.nii\n").to_dict("list") == expected
    pd.DataFrame(expected).to_excel(tmp_path / "book.xlsx", index=False)
    assert read_table(tmp_path / "book.xlsx").cells.to_dict("list") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("0,1.5\n1,2.5\n", "header"),
        ("a,A\n1,2\n", "2 columns are named 'a'"),
        ("a,b\n0,1\n1,2\n0,1\n1,2,5\n", "line 5 has more cells"),
        ("a;b\n0;987\n1;1.234\n", "decimals or thousands"),
        ("a;b\n2,4;1\n3,1;1.500\n", "1.500 could mark decimals or thousands"),
        (b"a,b\n0,\x00\x01\n", "NUL bytes"),
        ("id,truth,score\n1,0,1,5\n2,1,2,5\n", "line 2 has more cells"),
    ],
)
def test_read_table_invalid_content_names_file_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"table\.csv: .*{message}"):
        read_content(tmp_path, content)


def test_read_table_oversized_workbook_is_rejected(tmp_path, monkeypatch):
    pd.DataFrame(EXPECTED).to_excel(path := tmp_path / "book.xlsx")
    monkeypatch.setenv("IDEALOBS_MAX_UPLOAD_BYTES", str(path.stat().st_size + 1))
    with pytest.raises(InputError, match="exceeds the limit"):
        read_table(path)


@given(st.text('ab01#.,;"\n\t -', max_size=40))
def test_read_table_arbitrary_text_returns_rows_or_input_error(tmp_path_factory, text):
    with contextlib.suppress(InputError):
        assert len(read_content(tmp_path_factory.getbasetemp(), text)) > 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Größe", "€", "°C", "é", "±1"])
def test_read_table_windows_encoding_preserves_text(tmp_path, encoding, name):
    table = read_content(tmp_path, f"truth;{name}\r\n0;1,5\r\n".encode(encoding))
    assert table.to_dict("list") == {"truth": [0], name: [1.5]}


@pytest.mark.parametrize("cell", ["2.545,5", "2 545,5", "2\xa0545,5", "2,545.5", "2'545.5"])
def test_read_table_unambiguous_thousands_separator_is_removed(tmp_path, cell):
    table = read_content(tmp_path, f"a;b\n0;412\n1;{cell}\n1;{cell[:-2]}\n")
    assert table.b.tolist() == [412, 2545.5, 2545]


def test_read_table_hidden_sheet_is_read_only_by_name(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as workbook:
        for value, name in enumerate(["old", "first", "second"]):
            pd.DataFrame({"a": [value], "b": [0]}).to_excel(workbook, sheet_name=name, index=False)
        workbook.sheets["old"].sheet_state = "hidden"
    cells, notes = read_table(path)
    assert cells.a.tolist() == [1]
    assert notes == ("Sheet 'first' was read. Other sheets: 'old' (hidden), 'second'.",)
    assert read_table(path, "OLD").cells.a.tolist() == [0]
    with pytest.raises(InputError, match="no sheet 'third'; the sheets are 'old', 'first', 'second'"):
        read_table(path, "third")
