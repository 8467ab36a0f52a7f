import numpy as np
import pandas as pd
import pytest

from edgenas.errors import InputError
from tests.data.reading import assert_prediction_matches_test, describe_inferences, predicted


def make_frame(rows=80, seed=0):
    random = np.random.default_rng(seed)
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 700, rows), "D")
    return pd.DataFrame(
        {
            "site": random.choice(["Köln", "São Paulo, SP", "Zürich"], rows),
            "day": days,
            "price": random.normal(500, 3000, rows).round(2),
            "count": random.integers(0, 5000, rows),
            "ratio": np.where(np.arange(rows) % 9 == 5, np.nan, random.random(rows).round(3)),
            "state": random.choice(["good", "none"], rows),
        }
    )


FRAME = make_frame()
CSV = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = CSV.splitlines()
NUMBERS = ["price", "count", "ratio"]


def spelled(number, **options):
    cells = FRAME[NUMBERS].map(lambda value: number(f"{value:,}"), na_action="ignore")
    return FRAME.assign(**cells).to_csv(index=False, **options)


def lines(*rows):
    return "\n".join(rows) + "\n"


def written(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def get_columns_by_name(data):
    return {(column.name, column.date_part): column for column in data.dataset.model_spec.input.columns}


SAVED = {
    "plain": CSV,
    "bom": CSV.encode("utf-8-sig"),
    "windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "utf-16 tabs": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "old mac": CSV.replace("\n", "\r"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": spelled(str, date_format="%m/%d/%Y"),
    "german thousands": spelled(lambda text: text.translate(str.maketrans(",.", ".,")), sep=";"),
    "currency": spelled(lambda text: f"({text[1:]})" if text[0] == "-" else f"${text}"),
    "trailing minus": spelled(lambda text: f"{text[1:]}-" if text[0] == "-" else text),
    "typeset minus": spelled(lambda text: text.replace("-", "−")),
    "month names": FRAME.to_csv(index=False, date_format="%d %b %Y"),
    "title": lines("Survey, spring", "Exported,2024", "", HEADER, *ROWS),
    "padded title": lines("Survey,,,,,", ",,,,,", HEADER, *ROWS, ",,,,,"),
    "units and totals": lines(HEADER, ",,EUR,pieces,%,", *ROWS, "Total,,1,2,3,"),
    "blank rows": lines(HEADER, "", *ROWS[:5], "  ", "", *ROWS[5:], ""),
    "spaces": FRAME.to_csv(index=False, sep="|").replace("|", " | "),
    "trailing separator": CSV.replace("\n", ",\n"),
    "row index": FRAME.to_csv(),
    "no header": lines(*ROWS),
    "letter case": lines(HEADER, *ROWS[:70], *(row.upper() for row in ROWS[70:])),
    "missing markers": FRAME.to_csv(index=False, na_rep="#N/A"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_in_any_dialect_equals_the_frame(loaded, tmp_path, form):
    data, clean = loaded(written(tmp_path, SAVED[form])), loaded(FRAME)
    assert np.array_equal(data.test.inputs, clean.test.inputs, equal_nan=True)
    assert data.fingerprint == clean.fingerprint
    assert data.dataset.model_spec.input.columns[0].categories == ("Köln", "São Paulo, SP", "Zürich")


@pytest.mark.parametrize("name", ["碧脅表ゥサスゥ", "Tusa ✅", "57 m²", "Москва"])
def test_any_script_survives_as_a_class_name(loaded, tmp_path, name):
    data = loaded(written(tmp_path, CSV.replace("good", name)))
    assert name in data.dataset.model_spec.task.labels


def test_spreadsheets_and_parquet_equal_the_frame(loaded, tmp_path):
    FRAME.to_parquet(tmp_path / "table.parquet")
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.DataFrame({"Read me": ["first"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, index=False, startrow=2, startcol=1)
    for name in ("table.parquet", "table.xlsx"):
        data = loaded(tmp_path / name)
        assert data.fingerprint == loaded(FRAME).fingerprint
    assert "the sheet 'Notes'" in describe_inferences(data)


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["0", "1", "2", "3"], [0, 1]),
        (["2019", "2020", "2021", "state"], [0, 1]),
        (["400.5", "401.7", "409.9", "state"], ["u", "v"]),
    ],
)
def test_a_header_may_hold_numbers(loaded, tmp_path, names, labels):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3))).assign(label=labels * 20)
    for header, label_name in ((names, names[-1]), (False, "column 4")):
        data = loaded(written(tmp_path, frame.to_csv(index=False, header=header)))
        assert len(data.dataset.rows) + len(data.test) == 40
        assert data.dataset.model_spec.task.label_name == label_name


def test_columns_without_information_are_excluded_and_named(loaded):
    extra = {"row": np.arange(80), "user_id": np.arange(80) ** 2, "note": [f"text {at}" for at in range(80)]}
    data = loaded(FRAME.assign(**extra, one=1, blank=np.nan), label="State", ignore=("count",))
    assert {name for name, _ in get_columns_by_name(data)} == {"site", "day", "price", "ratio"}
    for note in (
        "count (--ignore)",
        "row, user_id (ids)",
        "note (ids or free text)",
        "one (constant)",
        "blank (empty)",
    ):
        assert f"left out: {note}" in describe_inferences(data)


def test_dates_become_their_parts(loaded):
    test = make_frame(1).assign(day=pd.Timestamp("2024-02-29"))
    data = loaded(FRAME.iloc[1:], test=test)
    parts = {
        column.date_part: value
        for column, value in zip(get_columns_by_name(data).values(), data.test.inputs[0], strict=True)
        if column.date_part
    }
    assert parts == {"days since 1970": 19782, "month": 2, "weekday": 3}


def test_statistics_and_categories_come_from_training_rows(loaded):
    test = make_frame(20, seed=1).assign(site="Oslo", price=1e9)
    data = loaded(FRAME, test=test)
    assert get_columns_by_name(data)["price", None].center == pytest.approx(FRAME.price.median())
    assert np.isnan(data.test.inputs[:, 0]).all()
    assert [column.has_missing for column in get_columns_by_name(data).values()] == [False] * 6 + [True]

    large = make_frame(8000)
    data = loaded(large)
    training = data.dataset.rows.inputs[data.dataset.folds[0].train, 4]
    assert get_columns_by_name(data)["price", None].center == pytest.approx(np.median(training))


def test_scales_survive_outliers_offsets_and_rare_flags(loaded):
    normal = np.random.default_rng(0).normal(size=1000)
    rare = np.arange(1000) < 9
    frame = pd.DataFrame({"wild": np.where(rare, 1e12, normal), "far": 1e9 + normal, "flag": rare * 1})
    frame["label"] = normal > 0
    data = loaded(frame)
    wild, far, flag = get_columns_by_name(data).values()
    assert (wild.scale, far.scale, flag.scale) == pytest.approx((1, 1, 1 / 3), rel=0.15)
    restored = predicted([frame], data.dataset.model_spec)[1][:, 1]
    assert np.array_equal(restored, frame.far)


def test_only_the_commonest_categories_are_kept(loaded):
    frame = make_frame(3000).assign(site=[f"s{int(100 * (at / 3000) ** 2)}" for at in range(3000)])
    frame["state"] = np.where(np.arange(3000) % 10 < np.arange(3000) // 600 + 2, "good", "none")
    data = loaded(frame, split="random")
    site = get_columns_by_name(data)["site", None]
    assert (len(site.categories), site.categories[:3], site.has_missing) == (64, ("s0", "s1", "s2"), True)
    known = {row.tobytes() for row in predicted([frame], data.dataset.model_spec)[1]}
    assert all(row.tobytes() in known for row in data.test.inputs)


def test_weights_follow_their_rows(loaded):
    data = loaded(FRAME.assign(w=FRAME["count"] + 1), weight="w")
    for rows in (data.dataset.rows, data.test):
        assert np.array_equal(rows.weights, rows.inputs[:, 5] + 1)


def test_prediction_matches_columns_by_name(loaded, tmp_path):
    test = make_frame(20, seed=1)
    data = loaded(written(tmp_path, CSV), test=written(tmp_path, test.to_csv(index=False), "test.csv"))
    unlabelled = test.drop(columns="state")
    shuffled = unlabelled.iloc[:, ::-1].assign(extra=1).rename(columns=str.upper)
    assert_prediction_matches_test(shuffled, data)
    for text in (
        shuffled.to_csv(index=False, sep=";", decimal=","),
        unlabelled.to_csv(index=False, header=False),
    ):
        assert_prediction_matches_test(written(tmp_path, text, "new.csv"), data)
    names, inputs = predicted(
        [written(tmp_path, lines(HEADER, "", ROWS[0]), "one.csv")], data.dataset.model_spec
    )
    assert (names, inputs[0, 5]) == ([f"{tmp_path / 'one.csv'}:3"], FRAME["count"][0])
    with pytest.raises(InputError, match=r"'price'\. Did you mean 'prices'"):
        predicted([test.rename(columns={"price": "prices"})], data.dataset.model_spec)


def test_prediction_reads_numbers_and_dates_as_the_training_file_wrote_them(loaded, tmp_path):
    data = loaded(written(tmp_path, FRAME.to_csv(index=False, date_format="%d/%m/%Y")))
    one_row = written(tmp_path, lines(HEADER, "Köln,01/02/2024,1.5,2,0.5,"), "one.csv")
    assert predicted([one_row], data.dataset.model_spec)[1][0, 2] == 2


def test_a_rare_damaged_row_is_left_out_and_named(loaded, tmp_path, caplog):
    header, *rows = make_frame(1500).to_csv(index=False).splitlines()
    rows[700] = "Köln,2023-01-01,3.5"
    path = written(tmp_path, lines(header, *rows))
    data = loaded(path)
    assert len(data.dataset.rows) + len(data.test) == 1499
    assert "row 702 (3 fields, not 6)" in describe_inferences(data)
    assert predicted([path], data.dataset.model_spec)[0][700].endswith(":703")
    assert "row 702" in caplog.text


def add_row(row):
    return lines(HEADER, *ROWS[:3], "", row, *ROWS[3:])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (HEADER, {}, "no rows"),
        ("a\n1\n2\n", {}, "one column"),
        (CSV, {"label": "stat"}, "Did you mean 'state'"),
        (CSV, {"task": "regression"}, "Regression needs numbers"),
        (CSV, {"label": "price", "task": "classification"}, "too many for classes"),
        (CSV, {"label": "ratio"}, "row 7, column 'ratio': an empty cell is no label"),
        (CSV, {"weight": "price"}, "is no weight"),
        (CSV, {"label": "site", "ignore": ("site",)}, "cannot also"),
        (CSV, {"input_size": 32}, "--input-size does not apply"),
        (CSV, {"test": "digits"}, "must be a table"),
        (add_row("Köln,2023-01-01,inf,1,1,good"), {"label": "price"}, "row 6, column 'price': 'inf'"),
        (
            add_row("Köln,2023-01-01,about 5,1,1,good"),
            {},
            "row 6, column 'price': 'about 5' is not a number",
        ),
        (add_row("Köln,2023-02-30,5,1,1,good"), {}, "'2023-02-30' is not a valid date"),
        (add_row("Köln,2023-01-01,5,1,good"), {}, "row 6: 5 fields where the table has 6"),
        (add_row('"Köln,2023-01-01,5,1,1,good'), {}, "row 6"),
        (
            lines("day,label", *(f"0{at % 9 + 1}/02/2024,{at % 2}" for at in range(30))),
            {},
            "day or the month",
        ),
        (
            lines("a;label", *(f"{at + 1},234;{at % 2}" for at in range(30))),
            {},
            "decimal comma or a thousands",
        ),
    ],
)
def test_bad_tables_are_named(loaded, tmp_path, content, options, message):
    with pytest.raises(InputError, match=message):
        loaded(written(tmp_path, content), **options)


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet", "table.csv"])
def test_a_corrupt_file_is_named(loaded, tmp_path, name):
    with pytest.raises(InputError, match=name):
        loaded(written(tmp_path, np.random.default_rng(0).bytes(3000), name))
