"""Saved scores and labels in the forms that people have them, against the clean form's result."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from scores import draw, error_of
from shiftgauge import UserError, estimate, measure

NAMES = np.array(["owl", "cat", "dog"])  # not in sorted order


@pytest.fixture
def three():
    """Source probabilities and labels, and a harder target's."""
    rng, balance = np.random.default_rng(0), np.array([0.5, 0.3, 0.2])
    return *draw(rng, 600, balance), *draw(rng, 400, balance, margin=1.8)


@pytest.fixture
def two():
    rng, balance = np.random.default_rng(1), np.array([0.7, 0.3])
    return *draw(rng, 600, balance), *draw(rng, 400, balance, margin=1.8)


def numbers(source, target, **options):
    found = estimate(None, source, target, **options)
    return pytest.approx((found.source_error, found.estimated_error, found.high), abs=1e-4)


def clean(p, y, t):
    found = estimate(None, (p, y), t)
    assert found.source_error == error_of(p, y)
    return found.source_error, found.estimated_error, found.high


@pytest.mark.parametrize(
    "classes",
    [
        list(NAMES),
        tuple(NAMES),
        NAMES,
        pd.Index(NAMES),
        pd.Series(NAMES),
        dict(enumerate(NAMES)),
        {"2": "dog", "0": "owl", "1": "cat"},
        {"cat": 1, "dog": 2, "owl": 0},
        dict.fromkeys(NAMES).keys(),
        ["Owl", "CAT", "dog"],
    ],
)
def test_classes_as_any_sequence_or_mapping(three, classes):
    p, y, t, _ = three
    assert clean(p, y, t) == numbers((p, NAMES[y]), t, classes=classes)
    assert clean(p, y, t) == numbers((p, y), t, classes=classes)


@pytest.mark.parametrize(
    ("change", "classes"),
    [
        (list, None),
        (lambda y: y.astype(float), None),
        (lambda y: y[:, None], None),
        (lambda y: np.eye(3)[y], None),
        (lambda y: y.astype(str), None),
        (lambda y: pd.Series(y, np.arange(len(y))[::-1], "Int64"), None),
        (lambda y: pd.Series(y, dtype="int64[pyarrow]"), None),
        (pa.array, None),
        (lambda y: pa.chunked_array([y[:9], y[9:]]), None),
        (lambda y: list(torch.tensor(y).split(64)), None),
        (lambda y: pd.Series(NAMES[y], dtype="category"), NAMES),
        (lambda y: pd.Series(NAMES[y], dtype="string[pyarrow]"), NAMES),
        (lambda y: NAMES[y].astype(bytes), NAMES),
        (lambda y: y + 1, [1, 2, 3]),
        (lambda y: np.array([30, 10, 20])[y], [30, 10, 20]),
        (lambda y: np.array([2, 0, 1])[y], np.array([2, 0, 1])),
    ],
)
def test_labels_of_any_type(three, change, classes):
    p, y, t, _ = three
    assert clean(p, y, t) == numbers((p, change(y)), t, classes=classes)


@pytest.mark.parametrize(
    "change",
    [
        np.log,
        lambda p: 100 * p,
        lambda p: p.tolist(),
        list,
        lambda p: np.array_split(p, 7),
        lambda p: list(torch.tensor(p, requires_grad=True).split(len(p) - 1)),
        lambda p: iter(np.array_split(p, 2)),
        lambda p: pd.Series(list(p)),
        pd.DataFrame,
        lambda p: pd.DataFrame(p, dtype="Float64"),
        lambda p: pd.DataFrame(p, dtype="double[pyarrow]"),
        lambda p: pa.table({f"p{k}": p[:, k] for k in (2, 0, 1)}),
        lambda p: pa.table({"scores": p.tolist()}),
    ],
)
def test_scores_of_any_type(three, change):
    p, y, t, _ = three
    assert clean(p, y, t) == numbers((change(p), y), change(t))


def test_a_targets_labels_change_nothing(three):
    p, y, t, u = three
    batches = list(zip(np.array_split(p, 5), np.array_split(y, 5), strict=True))
    for target in ((t, u), (t, 0 * u), [t, u], {"logits": t, "labels": u}, [(t, u)]):
        assert clean(p, y, t) == numbers(batches, target)


@pytest.mark.parametrize(
    "column",
    [
        lambda p: p[:, 1],
        lambda p: p[:, 1:],
        lambda p: np.log(p[:, 1] / p[:, 0]),
        lambda p: pd.Series(p[:, 1], dtype="Float64"),
        lambda p: p[:, 1].tolist(),
        lambda p: np.array_split(p[:, 1], 4),
    ],
)
def test_one_column_is_a_binary_model(two, column):
    p, y, t, _ = two
    for labels in (y, y == 1, 2 * y - 1):
        assert clean(p, y, t) == numbers((column(p), labels), column(t))
    spam = np.array(["valid", "spam"])
    assert clean(p, y, t) == numbers((column(p), spam[y]), column(t), classes=spam)


def test_one_odd_row_does_not_change_how_a_side_is_read(three):
    p, y, t, _ = three
    odd = t.copy()
    odd[0] = 0.3
    assert estimate(None, (p, y), odd).estimated_error == pytest.approx(clean(p, y, t)[1], abs=0.01)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p, y, t: ((p, y + 1), t), "count from 1"),
        (lambda p, y, t: ((p[y < 2], y[y < 2] + 1), t), "count from 1"),
        (lambda p, y, t: ((p[:, [1, 0, 2]], y), t), "another order"),
        (lambda p, y, t: ((p[:, [1, 2, 0]], y), t), "another order"),
        (lambda p, y, t: ((p, NAMES[y]), t), "nothing says which output"),
        (lambda p, y, t: ((p, y[1:]), t), "600 examples but labels for 599"),
        (lambda p, y, t: ((p, y + 0.5), t), "whole class numbers"),
        (lambda p, y, t: ((p, np.r_[y[:-1], np.nan]), t), "row 599"),
        (lambda p, y, t: ((p, pd.array([None, *y[1:]], "Int64")), t), "row 0"),
        (lambda p, y, t: ((p, y), np.r_[t, [[0, 0, 0]]]), "row 400 of the target are all zero"),
        (lambda p, y, t: ((p, y), np.r_[t, [[0, np.nan, 0]]]), "row 400 of the target"),
        (lambda p, y, t: ((p, y), [*t.tolist(), [None] * 3]), "row 400 of the target"),
        (lambda p, y, t: ((p, y), np.r_[t, [[-3, 2, 9]]]), "row 400 of the target lie outside"),
        (lambda p, y, t: ((p, y), np.log(t)), "same kind of score"),
        (lambda p, y, t: ((p, y), t[:, :2]), "3 classes, but the target has 2"),
        (lambda p, y, t: ((p, y), t[:0]), "no examples"),
        (lambda p, y, t: ((p, y), []), "no examples"),
        (lambda p, y, t: ((p, y), [[0.5, 0.5], [1]]), "as many in each row"),
        (lambda p, y, t: ((p, y), None), "must be scores"),
        (lambda p, y, t: ((p, y), NAMES), "expected numbers"),
        (lambda p, y, t: (p, t), "needs labels"),
        (lambda p, y, t: ((p.argmax(1), y), t.argmax(1)), "column for each class"),
    ],
)
def test_what_cannot_be_read_is_named(three, spoil, message):
    with pytest.raises(UserError, match=message):
        estimate(None, *spoil(*three[:3]))


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (NAMES[:2], "2 names, but the model has 3"),
        (set(NAMES), "cannot be a set"),
        ({1: "owl", 2: "cat", 3: "dog"}, "from 0 to 2"),
        (["owl", "cat", "dogs"], "Did you mean 'dogs'"),
        (sorted(NAMES), "another order"),
    ],
)
def test_names_that_do_not_fit_are_refused(three, classes, message):
    p, y, t, _ = three
    with pytest.raises(UserError, match=message):
        estimate(None, (p, NAMES[y]), t, classes=classes)


@pytest.mark.parametrize(("rows", "classes"), [(10, 2), (30, 10), (200, 2), (200, 100), (3000, 5)])
def test_a_model_that_is_merely_bad_gets_its_number(rows, classes):
    rng = np.random.default_rng(rows)
    for _ in range(10):
        y = rng.choice(classes, rows, p=rng.dirichlet(np.ones(classes)))
        z = rng.normal(size=(rows, classes)) + rng.choice([0, 3]) * rng.normal(size=classes)
        assert estimate(None, (z, y), z).source_error == error_of(z, y)


def test_files_of_arrays_also_in_the_home_folder(three, tmp_path, monkeypatch):
    p, y, t, _ = three
    monkeypatch.setenv("HOME", str(tmp_path))
    np.savez(tmp_path / "source.npz", probabilities=p, labels=NAMES[y], classes=NAMES)
    np.savez(tmp_path / "turned.npz", probabilities=t[:, ::-1], classes=NAMES[::-1])
    np.save(tmp_path / "target.npy", t)
    for target in ("~/target.npy", "~/turned.npz"):
        assert clean(p, y, t) == numbers("~/source.npz", target)


def test_measure_takes_saved_outputs(three):
    p, y, t, _ = three
    found = measure(None, (p, NAMES[y]), t, classes=NAMES)
    assert found["source_error"] == pytest.approx(error_of(p, y))
    assert found["entropy_target"] == pytest.approx(-np.mean(np.sum(t * np.log(t), 1)))
    assert found["estimated_error"] == pytest.approx(clean(p, y, t)[1])
    assert not found.reasons and "jacobian" not in found
    assert "torch model" in measure(None, (p, y), t, "jacobian").reasons["jacobian"]


@pytest.mark.parametrize("buffer", [np.empty((100, 3)), torch.empty(100, 3, dtype=torch.float64)])
def test_batches_that_are_yielded_in_one_buffer(three, buffer):
    p, y, target, _ = three

    def batches():
        for batch in np.split(p, 6):
            np.asarray(buffer)[:] = batch
            yield buffer

    labels = np.split(y, 6)
    for source in (
        (batches(), y),
        zip(batches(), labels, strict=True),
        ({"scores": z, "labels": own} for z, own in zip(batches(), labels, strict=True)),
    ):
        assert estimate(None, source, target).source_error == error_of(p, y)
