"""Tables as people save them give the clean file's numbers, or a message that names the cause."""

import io
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.compiler.data.cells import typed
from hmmc.compiler.data.read import read_table
from hmmc.compiler.data.write import write_table
from hmmc.grammar.diagnostics import DataError

SERIES = check_text("hmm(K = 2, R = 1, observation = Gaussian(0, 1))")
TRACKS = check_text("""
    b[animal] ~ Gaussian(0, 1)
    hmm(K = 2, sequence = "animal",
        observation = list(`durée h` = Gaussian(b[animal], 1), wet = Bernoulli(0.5)))
""")
CLEAN = "animal,durée h,wet\nNA,1520.25,1\nNA,,0\n007,-0.5,1\n7,3,0\n"
FRAME = {"animal": ["NA", "NA", "007", "7"], "durée h": [1520.25, None, -0.5, 3], "wet": [True, False] * 2}


def saved(text):
    return io.BytesIO(text.encode())


def values(data, column):
    pairs = zip(data.arrays[column.name], data.present[column.name], strict=True)
    return [value if present else None for value, present in pairs]


def series(source):
    return values(bind(SERIES, source), SERIES.observed[0])


def assert_is_the_clean_table(source):
    data = bind(TRACKS, source)
    assert [values(data, column) for column in TRACKS.observed] == [[1520.25, None, -0.5, 3], [1, 0, 1, 0]]
    assert data.starts.tolist() == [0, 2, 3, 4]
    assert data.encoding.levels == {"animal": ("007", "7", "NA")}


SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "title": "Animal tracks, spring 2024\n\n" + CLEAN,
    "padded title": "Tracks;;\nExported;2024;\n;;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("007", "\n,,\n007") + ",,\n\n",
    "headers in other case and spacing": CLEAN.replace("animal,durée h,wet", " Animal ,DURÉE_H,Wet"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "trailing delimiters": CLEAN.replace(",1\n", ",1,\n"),
    "truth values": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",false\n"),
    "thousands commas": CLEAN.replace("1520.25", '"1,520.25"'),
    "thousands points": SEMICOLONS.replace("1520", "1.520"),
    "thousands spaces": SEMICOLONS.replace("1520", "1\xa0520"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "write.csv": '"","animal","durée.h","wet"\n"1","NA",1520.25,TRUE\n"2","NA",NA,FALSE\n'
    '"3","007",-0.5,TRUE\n"4","7",3,FALSE\n',
    "write.table with its spaces": '"animal" "durée h" "wet"\n"1" "NA" 1520.25 TRUE\n"2" "NA" NA FALSE\n'
    '"3" "007" -0.5 TRUE\n"4" "7" 3 FALSE\n',
    "aligned columns": "animal  durée_h  wet\n    NA  1520.25    1 \n    NA       NA    0\n"
    "   007     -0.5    1\n     7        3    0\n",
    "write.table": '"animal"\t"durée h"\t"wet"\n"1"\t"NA"\t1520.25\tT\n"2"\t"NA"\tNA\tF\n'
    '"3"\t"007"\t-0.5\tT\n"4"\t"7"\t3\tF\n',
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_gives_the_clean_result_however_it_was_saved(text):
    assert_is_the_clean_table(saved(text))


@pytest.mark.parametrize("make", [dict, pd.DataFrame, lambda c: pl.DataFrame(c, strict=False)])
def test_frames_give_the_clean_result(make):
    assert_is_the_clean_table(make(FRAME))


def test_paths_parquet_excel_and_standard_input_give_the_clean_result(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_bytes(CLEAN.encode())
    pd.DataFrame(FRAME).to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame([[2023, 2024]]).to_excel(book, sheet_name="years", index=False, header=False)
        pd.DataFrame({"About": ["Tracks"]}).to_excel(book, sheet_name="notes", index=False)
        data = pd.DataFrame(FRAME).rename(columns=str.upper)
        data.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(saved(CLEAN)))
    for source in (tmp_path / "t.csv", str(tmp_path / "t.parquet"), tmp_path / "t.xlsx", "-"):
        assert_is_the_clean_table(source)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y\n1.5\n\n2\n\n\n", [1.5, None, 2]),
        ("y\n1.5\nNA\n", [1.5, None]),
        ("height\n1,5\n2,25\n", [1.5, 2.25]),
        ('height\n"1,5"\n"2,25"\n', [1.5, 2.25]),
        ("River heights, in metres\n\nheight\n1,5\n2\n", [1.5, 2]),
        ("River heights\nheight\n1.5\n2\n", [1.5, 2]),
        ('"","x"\n"1",0.5\n"2",NA\n"3",2\n', [0.5, None, 2]),
        (",0\n0,0.5\n1,2.5\n", [0.5, 2.5]),
        ("1.5\n2.5\n", [1.5, 2.5]),
        ("t y\n1 250\n2 350\n", [250, 350]),
        ('"x"\n"1" 0.5\n"2" 2\n', [0.5, 2]),
        ("river height\n950\n1 250\n", [950, 1250]),
        ("Heights in 2024\nriver2\n1.5\n", [1.5]),
        ("Rivers\n\nheight at 2 m\n1.5\n", [1.5]),
        ("day,y\n1 May,5\n2 May,\n", [5, None]),
        ("t,y\n1,5\n2\n3,7", [5, None, 7]),
        ("t,y\n1,5\n,\n3,7\n", [5, None, 7]),
        ("t,y\n1,5\n2,\n", [5, None]),
        ("height,state\n1,2\n", [1]),
        ('y\n"1,234.5"\n"3,100"\n7\n', [1234.5, 3100, 7]),
        ("t;y\n1;1,234\n2;2,500\n", [1.234, 2.5]),
        ("t;y\n1;1.234\n2;0.5\n", [1.234, 0.5]),
        ('y,note,note\n1,a|b,"it\'s, 1"\n2,c|d,x\n', [1, 2]),
    ],
)
def test_a_bare_series(text, expected):
    assert series(saved(text)) == expected


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "empty"),
        (b"y\n", "no rows"),
        (b"y\n1,234\n5\n", "row 1, column `y`: `1,234` is ambiguous"),
        (b't,y\n1,5\n2,"1,234"\n', "row 2, column `y`: `1,234` is ambiguous"),
        (b"t;y\n1;950\n2;1.400\n", "row 2, column `y`: `1.400` is ambiguous"),
        (b"t,y\n1,5\n2,6,5\n", "line 3 has more cells"),
        (b"title\n\nt,y\n1,5\n2,6\n3,6,5,1\n4,1\n", "line 6 has more cells"),
        (b't,y\n1,"5\n2,6\n', "never closed"),
        (b"y,y\n1,2\n", "2 columns of the table are headed `y`"),
        (b"y\n1\n12 km\n", "row 2, column `y`: `12 km` is not a number"),
        (b"y\n1\n1_2\n", "`1_2` is not a number"),
        (b"y\n1\n-Inf\n", "row 2, column `y`: `-Inf` is not finite"),
        (b"height\n<0.5\n2\n3\n", "row 1, column `height`: `<0.5` is not a number"),
        (b"height\n#DIV/0!\n2\n3\n", "row 1, column `height`: `#DIV/0!` is not a number"),
        (b"height\nInf\n2\n3\n", "row 1, column `height`: `Inf` is not finite"),
        (b"t,y\n1,5\n2,6\n\nSource: a survey\n", "row 4 holds only `Source: a survey`"),
        (b"t,y\n1,5\n# recalibrated\n2,6\n", "row 2 holds only `# recalibrated`"),
        (b"3\n0\n2\n", "row of column names"),
        (b"t,y\n1,5\n2,6\nTotal,11\n", "row 3 begins with `Total`"),
        ("y,été\n1,2\n".encode("latin-1"), "line 1 is not UTF-8"),
        ("y\n1\n".encode("utf-16"), "not UTF-8"),
        (b"PK\x03\x04 and no more", "cannot be read as a table"),
    ],
)
def test_a_bad_or_ambiguous_file_gets_a_message(content, says):
    with pytest.raises(DataError, match=says):
        bind(SERIES, io.BytesIO(content))


def test_a_source_that_is_no_table_gets_a_message(tmp_path):
    for source, says in [
        (tmp_path / "no.csv", "cannot read"),
        (tmp_path, "cannot read"),
        (3, "not a table"),
        (np.ones((1, 9)), "9 columns with no headers"),
        ({"y": [[1], [2]]}, "hold lists"),
    ]:
        with pytest.raises(DataError, match=says):
            bind(SERIES, source)


@pytest.mark.parametrize(
    "source",
    [
        [1, None, 3],
        np.array([1, np.nan, 3]),
        np.array([[1], [np.nan], [3]]),
        np.ma.masked_equal([1, 2, 3], 2),
        pd.Series([1, None, 3], name="height", dtype="Int64"),
        pd.Series([1, None, 3], name="height", index=pd.Index([7, 8, 9], name="day")),
        pl.Series("height", [1, None, 3]),
        [{"y": 1}, {"y": None}, {"y": 3}],
    ],
)
def test_arrays_and_series(source):
    assert series(source) == [1, None, 3]


def test_a_list_of_arrays_is_a_list_of_sequences():
    for model in (SERIES, check_text('hmm(K = 2, columns = "n", sequence = "id", observation = Poisson(1))')):
        data = bind(model, [np.array([1, 2]), [3], pd.Series([4, 5, 6])])
        assert data.starts.tolist() == [0, 2, 3, 6]
        assert values(data, model.observed[0]) == [1, 2, 3, 4, 5, 6]


def test_floats_survive_writing_and_reading_exactly():
    rng = np.random.default_rng(1)
    numbers = rng.normal(size=2000) * 10.0 ** rng.integers(-300, 300, 2000)
    stream = io.StringIO()
    write_table(pd.DataFrame({"y": [*numbers, np.nan]}), stream)
    assert series(saved(stream.getvalue())) == [*numbers, None]


def test_text_is_written_as_text_and_read_back():
    names = ["=1+1", "-2+3", "@home", "'=x", "-5", "+1e3", "plain"]
    stream = io.StringIO()
    write_table(pd.DataFrame({"animal": names, "durée h": -1.5, "wet": 1, "=cmd": 0}), stream)
    lines = stream.getvalue().splitlines()
    assert lines[0].endswith(",'=cmd")
    assert [line.split(",")[0] for line in lines[1:]] == ["'=1+1", "'-2+3", "'@home", "''=x", *names[4:]]
    assert lines[1].split(",")[1] == "-1.5"
    assert set(bind(TRACKS, saved(stream.getvalue())).encoding.levels["animal"]) == set(names)


def test_a_files_text_survives_and_only_true_numbers_are_typed():
    table = read_table(saved("id,trip,n,x\n007,1.1,3,0.50\n8,1.10,4,NA\n"))
    assert table["x"].tolist() == ["0.50", "NA"]
    shown = typed(table)
    assert shown[["id", "trip", "n"]].values.tolist() == [["007", "1.1", 3], ["8", "1.10", 4]]
    np.testing.assert_array_equal(shown["x"], [0.5, np.nan])
