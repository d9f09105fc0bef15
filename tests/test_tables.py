"""Tables of scores, groups of rows and the sheet of labels, in Python and on the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from scores import draw, error_of
from shiftgauge import UserError, cli, estimate

NAMES = np.array(["owl", "café", "None"])
BALANCE = np.array([0.5, 0.3, 0.2])


def table(p, y, **more):
    scores = {f"p_{name}": p[:, k] for k, name in enumerate(NAMES)}
    ids = [f"r{i}" for i in range(len(p))]
    return pd.DataFrame(
        {"id": ids, **more, **scores, "predicted": NAMES[p.argmax(1)], "kind": NAMES[y]}
    )


@pytest.fixture
def weeks(tmp_path, monkeypatch):
    """The source's table, a table of three ever harder weeks, and each week's own estimate."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    source, each = draw(rng, 500, BALANCE), [draw(rng, 300, BALANCE, m) for m in (2.5, 1.8, 1.2)]
    scores, labels = map(np.concatenate, zip(*each, strict=True))
    tables = table(*source), table(scores, labels, week=np.repeat([9, 10, 11], 300))
    tables[0].to_csv("source.csv", index=False)
    tables[1].drop(columns="kind").to_csv("weeks.csv", index=False)
    return *tables, [estimate(None, source, p).estimated_error for p, _ in each]


def run(capsys, *words, source="source.csv", target="weeks.csv", status=0):
    words = "estimate", "--source", source, "--target", target, "--label=kind", "--json", *words
    assert cli.main(words) == status
    out, error = capsys.readouterr()
    return error if status else json.loads(out)


def errors(found):
    return pytest.approx([each["estimated_error"] for each in found], abs=1e-6)


def test_columns_go_by_name_and_groups_are_targets_of_their_own(weeks):
    source, target, expected = weeks
    found = estimate(None, source, target.iloc[::-1, ::-1], label="kind", by="week")
    assert [each.target for each in found] == ["9", "10", "11"]
    assert expected == errors(found.table().to_dict("records")) and expected == sorted(expected)
    assert found[0].source_error == np.mean(source["predicted"] != source["kind"])
    assert list(found[0].by_class().index) == list(NAMES)
    named = estimate(None, source, dict(list(target.groupby("week"))), label="kind")
    assert str(named) == str(found) and len(str(found).splitlines()) == 5


def lines(path, change):
    path.write_text("\n".join(change(path.read_text("utf-8").splitlines())), "utf-8")


WAYS_TO_SAVE = {
    "with its index": lambda frame, path: frame.to_csv(path),
    "Excel": lambda frame, path: frame.to_csv(path, encoding="utf-8-sig", lineterminator="\r\n"),
    "German": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", encoding="cp1252"),
    "Unicode text": lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16"),
    "capitals": lambda frame, path: frame.rename(columns=str.upper).to_csv(path),
    "title and gaps": lambda frame, path: (
        frame.to_csv(path, index=False),
        lines(path, lambda rows: ["Scores, 2026", "", *rows[:5], ",,,", *rows[5:], "", ""]),
    ),
    "spaces": lambda frame, path: (
        frame.to_csv(path, index=False),
        lines(path, lambda rows: [row.replace(",", " , ") for row in rows]),
    ),
    "per cent": lambda frame, path: frame.to_csv(path, float_format=lambda p: f"{p:.14%}"),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_csv_files_as_people_save_them(weeks, tmp_path, capsys, way):
    for frame, name in zip(weeks, ("source.csv", "weeks.csv"), strict=False):
        WAYS_TO_SAVE[way](frame, tmp_path / name)
    assert weeks[2] == errors(run(capsys, "--by=week"))


def test_parquet_several_files_and_the_plot(weeks, capsys):
    source, target, expected = weeks
    source.to_parquet("source.parquet")
    files = [f"$week_{week}$.parquet" for week in target["week"].unique()]
    for file, (_, rows) in zip(files, target.groupby("week"), strict=True):
        rows.to_parquet(file)
    words = "--target", *files[1:], "--plot=weeks.png", "--by-class"
    found = run(capsys, *words, source="source.parquet", target=files[0])
    assert expected == errors(found) and [each["target"] for each in found] == files
    assert [row["class"] for row in found[0]["by_class"]] == list(NAMES)
    assert Image.open("weeks.png").width > 500


def test_the_plot_shows_each_estimate(weeks):
    found = estimate(None, *weeks[:2], label="kind", by="week")
    points, source = found.plot().axes[0].lines
    assert list(points.get_ydata()) == pytest.approx(weeks[2])
    assert set(source.get_ydata()) == {found[0].source_error}


def test_one_column_that_names_its_class():
    p, y = draw(np.random.default_rng(0), 400, np.array([0.7, 0.3]))
    frame = pd.DataFrame({"age": y * 0 + 30, "label": np.array(["ok", "fraud"])[y]})
    for column, scores in (("p_fraud", p[:, 1]), ("prob_ok", p[:, 0])):
        rows = frame.assign(**{column: scores})
        assert estimate(None, rows, rows).source_error == error_of(p, y)
    rows = frame.assign(score=p[:, 1], risk=p[::-1, 1])
    with pytest.raises(UserError, match="Set `scores`"):
        estimate(None, rows, rows)
    found = estimate(None, rows, rows, scores="score", classes=["ok", "fraud"])
    assert found.source_error == error_of(p, y)


@pytest.mark.parametrize(
    ("spoil", "words", "message"),
    [
        (lambda t: t.drop(columns="p_owl"), [], "p_owl"),
        (lambda t: t.assign(p_owl=t["p_owl"].where(t.index != 7)), [], "row 7 of the target"),
        (lambda t: t.assign(p_owl=[*t["p_owl"][:-1], "#N/A"]), [], "row 899 of the target"),
        (lambda t: t[:0], [], "no examples"),
        (lambda t: t, ["--by=wek"], "Did you mean 'week'"),
        (lambda t: t, ["--label=truth"], "no column 'truth'"),
        (lambda t: t, ["--plot=weeks.txt"], "must end in .png"),
        (lambda t: t, ["--to-label=weeks.csv"], "may hold labels"),
        (lambda t: t, ["--to-label=rows.csv", "--count=0"], "1 or more"),
        (lambda t: t, ["--labels=absent.csv"], "no file"),
        (lambda t: t, ["--labels=source.csv"], "'row'"),
    ],
)
def test_bad_tables_exit_with_2_and_a_message(weeks, capsys, spoil, words, message):
    spoil(weeks[1]).to_csv("weeks.csv")
    assert message in run(capsys, *words, status=2)


@pytest.mark.parametrize("content", [b"", b"\x00\x01\xff\xfe" * 50, b'a,b\n"1,2\n3,4,5,6'])
@pytest.mark.parametrize("name", ["bad.csv", "bad.parquet", "bad.npz", "bad.npy", "bad.xlsx"])
def test_files_that_are_no_tables(weeks, tmp_path, capsys, name, content):
    (tmp_path / name).write_bytes(content)
    assert name in run(capsys, target=name, status=2)


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_the_sheet_of_labels_gives_what_python_gives(weeks, tmp_path, capsys, way):
    source, target, _ = weeks
    run(capsys, "--by=week", "--to-label=rows.csv", "--count=40")
    assert "no labels yet" in run(capsys, "--by=week", "--labels=rows.csv", status=2)
    sheet = pd.read_csv("rows.csv")
    assert list(sheet["name"]) == list(target["id"][sheet["row"]])
    sheet["label"] = target["kind"][sheet["row"]].to_numpy()
    sheet.loc[80:, "label"] = ""  # the last week is not done yet
    sheet["target"] = "1/9/2026"  # as a spreadsheet might
    WAYS_TO_SAVE[way](sheet.sort_values("name"), tmp_path / "rows.csv")
    expected = estimate(None, source, target, label="kind", by="week")
    for i in (0, 1):
        rows = expected[i].rows_to_label(40)
        expected[i] = expected[i].with_labels(rows, target["kind"][rows])
    found = run(capsys, "--by=week", "--labels=rows.csv")
    assert [each.estimated_error for each in expected] == errors(found)
    assert ["40 target labels" in each["method"] for each in found] == [True, True, False]


def test_the_sheet_tells_several_files_apart(weeks, capsys):
    weeks[1][::-1].to_csv("other.csv", index=False)
    run(capsys, "--target=other.csv", "--to-label=rows.csv", "--count=900")
    sheet = pd.read_csv("rows.csv")
    sheet["label"] = weeks[1].set_index("id")["kind"][sheet["name"]].to_numpy()
    sheet.to_csv("rows.csv")
    truth = np.mean(weeks[1]["kind"] != weeks[1]["predicted"])
    assert [truth, truth] == errors(run(capsys, "--target=other.csv", "--labels=rows.csv"))
    assert "none of the targets" in run(
        capsys, "--target=source.csv", "--labels=rows.csv", status=2
    )


def test_a_mistyped_label_is_the_one_that_is_named(weeks):
    source = weeks[0].assign(kind=["owll", *weeks[0]["kind"][1:]])
    with pytest.raises(UserError, match=r"'owll'. Did you mean 'owl'"):
        estimate(None, source, weeks[1], label="kind")


def test_a_rows_name_is_no_formula_in_the_sheet(weeks, capsys):
    weeks[1].assign(id="=" + weeks[1]["id"]).to_csv("weeks.csv", index=False)
    run(capsys, "--to-label=rows.csv")
    assert pd.read_csv("rows.csv")["name"].str.startswith("'=r").all()
