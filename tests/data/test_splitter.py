"""Splits of a user's own data: no leak, no row that moves, and the columns that decide them."""

import csv
import tempfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from normscope.data.accounting import taking_account
from normscope.data.example_keys import mixed, row_keys, text_keys
from normscope.data.split_record import keeping_splits
from normscope.errors import UserError
from normscope.families.generic import arrays
from normscope.families.generic.table import TableData
from normscope.families.siamese import image_folder
from normscope.families.taskonomy.datasets import paired
from normscope.families.vqa.datasets import table as vqa_table

FRACTIONS = {"validation_fraction": 0.1, "test_fraction": 0.3}
OF_IMAGES = {"image_size": [4, 4], "flip": False, "bit_depth": None}
OF_VIEWS = {"cache": False, "standardize": "fitted", "representations": [], "train_split": "train"}
NO_PAIRS = dict.fromkeys(image_folder.PAIR_KEYS)
WIDTH = 16  # The features, which are also the pixels of an image.


def day(number, form="%Y-%m-%d"):
    return (date(2020, 1, 1) + timedelta(int(number))).strftime(form)


def write(path, columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def table_of(folder, cells, **keys):
    root = str(write(folder / "t.csv", cells))
    usual = {"target": ["target"], "ignore": [], "categories": [], "task": None, **FRACTIONS}
    return TableData(root=root, **usual | keys)


def rows_in(data):
    """By split, the rows of the table, from 0."""
    return {
        name: {sample.fields["row"] - 2 for sample in samples_of(data, name)}
        for name in data.splits
    }


def samples_of(data, split):
    size = len(data.splits[split])
    outputs = {"prediction": np.zeros((size, *data.targets[""].shape), "f")}
    return data.samples(split, np.arange(size), outputs, {})


def noise(rows, seed=0, classes="ab"):
    random = np.random.default_rng(seed)
    features = {f"f{n}": random.normal(size=rows).round(4).tolist() for n in range(3)}
    return features | {"target": random.choice(list(classes), rows).tolist()}


def only(columns, rows):
    return {name: [cells[row] for row in rows] for name, cells in columns.items()}


# Each reader saves the examples in its own way. It gives the batches' inputs and labels.


def read_table(folder, x, y, extras):
    features = {f"f{n}": column for n, column in enumerate(x.T)}
    return table_of(folder, extras | features | {"target": y}), "input", "label"


def read_arrays(folder, x, y, extras):
    np.savez(folder / "a.npz", x_train=x, y_train=y, **extras)
    return arrays.load(root=str(folder / "a.npz"), task=None, **FRACTIONS), "input", "label"


def save_images(x, paths):
    for pixels, path in zip(x, paths, strict=True):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.reshape(4, 4)).save(path)


def file_names(count, extras):
    """With the setting that finds a patient in them."""
    names = [f"{p}_{n}.png" for n, p in enumerate(extras.get("patient_id", ["x"] * count))]
    return names, {"group": r"^p\d+" if "patient_id" in extras else None} | FRACTIONS


def read_image_folder(folder, x, y, extras):
    names, keys = file_names(len(x), extras)
    save_images(x, [folder / str(label) / name for label, name in zip(y, names, strict=True)])
    keys |= OF_IMAGES | OF_VIEWS | NO_PAIRS
    return image_folder.load(root=str(folder), task="classification", **keys), "image", "label"


def read_paired_folders(folder, x, y, extras, lazy=False):
    names, keys = file_names(len(x), extras)
    save_images(x, [folder / "images" / name for name in names])
    save_images(np.repeat(y, WIDTH).reshape(-1, WIDTH), [folder / "masks" / name for name in names])
    keys |= dict.fromkeys(["images", "targets", "units_per_metre"]) | OF_IMAGES | OF_VIEWS
    keys |= {"task": "segmentsemantic", "num_classes": 2, "ignored_labels": [], "lazy": lazy}
    return paired.load(root=str(folder), **keys), "image", "label_map"


def read_questions(folder, x, y, extras):
    names = [f"{number}.png" for number in range(len(x))]
    save_images(x, [folder / name for name in names])
    columns = {"image": names, "question": [f"is it {n}?" for n in names], "answer": y} | extras
    keys = {"shift": 0, "blank_images": False, "validation_by": "image", "max_question_length": 4}
    keys |= {"max_words": None, "max_answers": None} | OF_IMAGES | FRACTIONS
    return vqa_table.load(str(write(folder / "q.csv", columns)), **keys), "image", "answers"


READERS = [read_table, read_arrays, read_image_folder, read_paired_folders, read_questions]


def unlearnable(seed, copies, visits, days):
    """Labels that are noise, but which a copy, the same patient or the same day gives away."""
    random = np.random.default_rng(seed)
    count = 100 * max(visits, days)
    patient, period = np.arange(count) // visits, np.arange(count) // days
    if visits > 1 and days > 1:
        patient = random.permutation(patient)
    source = patient if days == 1 or (visits > 1 and seed % 2) else period
    x = random.uniform(0, 250, (count, WIDTH))[source] + random.uniform(0, 5, (count, WIDTH))
    y = random.integers(2, size=count)[source]
    extras = {"patient_id": np.char.add("p", patient.astype(str))} if visits > 1 else {}
    extras |= {"date": np.array(list(map(day, period)))} if days > 1 else {}
    rows = np.tile(np.arange(count), copies)
    extras = {name: values[rows] for name, values in extras.items()}
    return x.astype("u1")[rows], y.astype("u1")[rows], extras


def loaded(data, inputs, labels, split):
    batch = data.splits[split].load(np.arange(len(data.splits[split])), None)
    size = len(batch[inputs])
    return batch[inputs].reshape(size, -1).astype(float), batch[labels].reshape(size, -1)[:, 0]


def sigmas_above_chance(train, test):
    """Of a model that learns by heart. Near copies in the test count as one example."""
    distances = np.square(test[0][:, None] - train[0]).sum(axis=-1)
    accuracy = np.mean(train[1][distances.argmin(axis=1)] == test[1])
    among = np.square(test[0][:, None] - test[0]).sum(axis=-1)
    independent = (1 / (among < 0.1 * among.mean()).sum(axis=1).clip(1)).sum()
    return (accuracy - 0.5) * 2 * independent**0.5


@pytest.mark.parametrize("read", READERS)
@settings(max_examples=3)
@example(seed=0, copies=2, visits=1, days=1, appended=7)
@example(seed=1, copies=1, visits=3, days=1, appended=0)
@example(seed=2, copies=1, visits=1, days=3, appended=40)
@given(
    seed=st.integers(0, 999),
    copies=st.integers(1, 2),
    visits=st.sampled_from([1, 3]),
    days=st.sampled_from([1, 3]),
    appended=st.integers(0, 40),
)
def test_no_reader_scores_above_chance_on_noise(read, seed, copies, visits, days, appended):
    has_dates = read not in (read_image_folder, read_paired_folders)
    x, y, extras = unlearnable(seed, copies, visits, days if has_dates else 1)
    end = len(x) - appended
    with tempfile.TemporaryDirectory() as folder, taking_account():
        with keeping_splits() as run:
            first = read(Path(folder), x[:end], y[:end], {k: v[:end] for k, v in extras.items()})
        train = loaded(*first, "train")
        assert sigmas_above_chance(train, loaded(*first, "test")) < 3
        with keeping_splits(run.record, restores=bool(seed % 2)):
            later = read(Path(folder), x, y, extras)
        later[0].adopt(first[0].assets())
        assert sigmas_above_chance(train, loaded(*later, "test")) < 3


@pytest.mark.parametrize("leak", [(2, 1, 1), (1, 3, 1), (1, 1, 3)])
def test_that_check_fails_for_a_split_by_position(tmp_path, leak):
    x, y, _ = unlearnable(0, *leak)
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y)
    data = arrays.load(root=str(tmp_path / "a.npz"), task=None, plain_split=True, **FRACTIONS)
    parts = (loaded(data, "input", "label", split) for split in ("train", "test"))
    assert sigmas_above_chance(*parts) > 3


def test_a_set_that_is_read_lazily_keeps_its_copies_together(tmp_path):
    x, y, _ = unlearnable(0, 2, 1, 1)
    found = read_paired_folders(tmp_path, x, y, {}, lazy=True)
    train, test = (set(map(bytes, loaded(*found, split)[0])) for split in ("train", "test"))
    assert len(test) > 20 and not train & test


def test_keys_are_those_that_runs_have_stored():
    keys = [*text_keys(["é"]), *row_keys(np.ones((1, 2), "f")), *mixed(text_keys(["a"]), "test")]
    assert list(map(int, keys)) == [3394012004367669963, 16131919437653723765, 10965827845007561881]


def test_a_row_s_split_follows_from_its_content_alone(tmp_path):
    columns = noise(500)
    first = rows_in(table_of(tmp_path, only(columns, range(400))))
    assert [len(rows) for rows in first.values()] == pytest.approx([252, 28, 120], abs=20)
    order = np.random.default_rng(0).permutation(500)
    changed = dict(reversed(only(columns, order).items())) | {"id": range(500)}
    changed["f0"] = [f"{value:.6f}" for value in changed["f0"]]
    later = rows_in(table_of(tmp_path, changed, ignore=["f1"]))
    assert {
        name: {order[r] for r in rows if order[r] < 400} for name, rows in later.items()
    } == first


def test_a_rare_class_is_in_every_split_and_evenly_in_the_folds(tmp_path):
    columns = noise(300) | {"target": ["rare"] * 10 + ["usual"] * 290}
    for rows in rows_in(table_of(tmp_path, columns, test_fraction=0.1)).values():
        assert min(rows) < 10
    folds = [rows_in(table_of(tmp_path, columns, folds=5, fold=n))["test"] for n in range(5)]
    assert sorted(row for fold in folds for row in fold) == list(range(300))
    assert {(len(fold), sum(row < 10 for row in fold)) for fold in folds} == {(60, 2)}


def test_folds_replace_validation_beside_a_given_test_split_and_keep_groups(tmp_path):
    columns = noise(120) | {"site": [n // 10 for n in range(120)]}
    columns["split"] = ["train"] * 100 + ["test"] * 20
    found = [rows_in(table_of(tmp_path, columns, group="Site", folds=5, fold=n)) for n in range(5)]
    assert all(rows["test"] == set(range(100, 120)) for rows in found)
    sites = [{row // 10 for row in rows["validation"]} for rows in found]
    assert sorted(site for each in sites for site in each) == list(range(10))


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y %H:%M", "%d %b %Y", "%Y%m%d"])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_table_in_the_order_of_its_dates_is_split_in_time(tmp_path, form, direction):
    columns = noise(100) | {"date": [day(n // 2, form) for n in range(100)][::direction]}
    places = np.arange(100)[::direction]
    found = rows_in(table_of(tmp_path, columns))
    wanted = {"train": places[:62], "validation": places[62:70], "test": places[70:]}
    assert found == {name: set(rows) for name, rows in wanted.items()}


def test_folds_in_time_train_only_on_the_past(tmp_path):
    week = np.random.default_rng(0).permutation(100)
    keys = {"order_by": "week", "folds": 3, "fold": 1, "validation_fraction": 0}
    found = rows_in(table_of(tmp_path, noise(100) | {"week": week}, **keys))
    assert [sorted(week[list(rows)]) for rows in found.values()] == [[*range(50)], [*range(50, 75)]]


ROWS = np.arange(200)
SHUFFLED = np.random.default_rng(0).permutation(200)


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("Id", ROWS + 1, "numbers the rows"),
        ("instant", SHUFFLED, "numbers the rows"),
        ("instant", [*ROWS[:-1], "l99"], "numbers the rows"),
        ("PassengerId", ROWS**2, "numbers the rows"),
        ("uuid", [f"{n:x}f" for n in SHUFFLED], "numbers the rows"),
        ("patient_id", ROWS // 5, "Split by patient_id"),
        ("Subject", ROWS // 40, "Split by subject"),
        ("row", ROWS % 100 * 10, "numbers the rows"),
        ("lesion_id", [f"HAM_{n // 2}" for n in SHUFFLED], "Split by lesion_id"),
        ("country", [f"{chr(97 + n % 25)}ia" for n in ROWS], None),
        ("temperature", SHUFFLED + 20, None),
        ("group", ROWS % 3, None),
        ("category_id", ROWS % 12, None),
        ("income", ROWS**2, None),
        ("age", ROWS % 60, None),
        ("paid", ROWS // 5, None),
        ("citric_acid", ROWS // 5 / 10, None),
        ("class_id", ROWS % 3, None),
        ("subject", ["art", "maths", "music", "law"] * 50, None),
        ("town", [f"{chr(97 + n % 12)}ton" for n in ROWS], None),
    ],
)
def test_counters_and_identifiers_are_told_from_inputs(tmp_path, name, cells, role):
    with taking_account() as account:
        data = table_of(tmp_path, {name: cells} | noise(200))
        data.add_to_account()
    assert len(data.assets()["columns"]) == (3 if role else 4)
    kind = {label: kind for label, kind, _ in account.columns}[name]
    assert (kind == "identifier") == bool(role)
    splits_by = [choice.partition(":")[0] for choice in account.choices if "Split by" in choice]
    assert splits_by == ([role] if role and role != "numbers the rows" else [])


@pytest.mark.parametrize("shared", [("target",), ("f0", "f1")])
@pytest.mark.parametrize("others", [{}, {"doctor": ROWS % 25, "session": ROWS % 5}])
def test_an_identifier_of_any_name_is_found_by_what_its_rows_share(tmp_path, shared, others):
    columns = noise(200) | {name: np.repeat(noise(40)[name], 5) for name in shared}
    others = others if shared == ("target",) else dict(list(others.items())[:1])
    found = rows_in(table_of(tmp_path, {"mrn": ROWS // 5 * 7} | others | columns))
    assert sum(len({row // 5 for row in rows}) for rows in found.values()) == 40


def test_the_group_is_the_widest_identifier_that_holds_the_others(tmp_path):
    columns = {"slice_id": ROWS // 2, "scan_id": ROWS // 8, "viewer_id": ROWS % 21} | noise(200)
    with taking_account() as account:
        table_of(tmp_path, columns)
    assert "Split by scan_id" in account.choices[0]


def test_with_groups_and_dates_the_test_is_later_and_of_other_groups(tmp_path):
    columns = noise(200) | {"patient": ROWS % 10, "year": 1990 + ROWS // 10}
    for fold in range(3):
        found = rows_in(table_of(tmp_path, columns, folds=3, fold=fold))
        assert max(found["train"]) < min(found["test"])
        assert not {row % 10 for row in found["train"]} & {row % 10 for row in found["test"]}


def test_another_table_is_split_by_its_own_columns_after_a_warm_start(tmp_path):
    with keeping_splits() as source:
        table_of(tmp_path, noise(50))
    columns = {"patient": ROWS // 5, "age": ROWS**2, "target": noise(200)["target"]}
    with keeping_splits(source.record):
        warm = rows_in(table_of(tmp_path, columns))
    assert warm == rows_in(table_of(tmp_path, columns))


def test_a_grown_table_of_categories_keeps_its_run_s_examples(tmp_path):
    random = np.random.default_rng(0)
    sizes = {"a": 4, "b": 4, "c": 3, "target": 2}  # About ten rows have each input.
    columns = {name: random.choice(list("wxyz"[:size]), 520) for name, size in sizes.items()}
    with keeping_splits() as run:
        first = rows_in(table_of(tmp_path, only(columns, range(500))))
    with keeping_splits(run.record, restores=True):
        assert rows_in(table_of(tmp_path, columns)) == first
    with keeping_splits(run.record):
        everything = table_of(tmp_path, columns, test_fraction=1)
    assert len(everything.splits["test"]) <= 520 - len(first["train"])


def test_each_choice_has_a_setting_that_overrides_it(tmp_path):
    columns = {"id": ROWS, "patient": ROWS // 5, "date": [day(n, "%Y%m%d") for n in ROWS]} | noise(
        200
    )
    settings = {
        "group": None,
        "order_by": None,
        "columns": dict.fromkeys(["id", "patient"], "number"),
    }
    with taking_account() as account:
        data = table_of(tmp_path, columns, **settings)
    assert (len(data.assets()["columns"]), account.choices) == (6, [])
    found = rows_in(data)
    assert {row // 5 for row in found["train"]} & {row // 5 for row in found["test"]}


def test_inputs_that_are_equal_by_chance_are_no_copies(tmp_path):
    random = np.random.default_rng(0)
    columns = {name: random.choice(["x", "y"], 400) for name in ("sex", "smoker", "target")}
    data = table_of(tmp_path, columns | {"split": ["train"] * 300 + ["test"] * 100})
    assert sum(map(len, data.splits.values())) == 400
    for split in table_of(tmp_path, columns).splits.values():
        assert len(np.unique(split.load(np.arange(len(split)), None)["input"], axis=0)) == 4


def test_what_given_splits_share_is_left_out_of_training(tmp_path):
    columns = only(noise(60), [*range(60), 0, 1, 50])
    columns["split"] = ["train"] * 50 + ["val"] * 10 + ["test"] * 3
    with taking_account() as account:
        found = rows_in(table_of(tmp_path, columns))
    assert list(map(sorted, found.values())) == [[*range(2, 50)], [*range(51, 60)], [60, 61, 62]]
    assert [entry["count"] for entry in account.as_json()["left_out"]] == [1, 2]


@pytest.mark.parametrize(
    ("extra", "keys", "message"),
    [
        ({}, {"group": "f9"}, "data.group has f9, no column"),
        ({}, {"fold": 1}, "data.folds is not"),
        ({}, {"folds": 3, "fold": 3}, "should be 0 to 2"),
        ({}, {"folds": 3, "plain_split": True}, "needs data.plain_split=false"),
        ({}, {"group": "f0", "plain_split": True}, "needs data.plain_split=false"),
        ({"site": [1, 2] * 20}, {"group": "site", "folds": 3}, "only 2 examples or groups"),
        ({"on": ["soon"] * 40}, {"order_by": "on"}, "'soon', but should hold numbers, or dates"),
        ({"site": [1] * 40}, {"group": "site"}, "only one site"),
        ({"on": [5] * 40}, {"order_by": "on"}, "too few to hold out a later period"),
        ({"on": ["1/2/2020", "2/1/2020"] * 20}, {"order_by": "on"}, "day or the month first"),
        ({"split": ["train", "val", "test", "train"] * 10}, {"folds": 2}, "its own validation"),
        ({"split": ["train", "test"] * 20, "user": ROWS[:40] // 2}, {}, "data.group=null"),
    ],
)
def test_splits_that_cannot_be_made_get_one_message(tmp_path, extra, keys, message):
    with pytest.raises(UserError, match=message):
        table_of(tmp_path, noise(40) | extra, **keys)


def test_the_fingerprint_covers_the_columns_names(tmp_path):
    columns, everything = noise(30), {"validation_fraction": 0, "test_fraction": 0}
    swapped = dict(zip(["f1", "f0", "f2", "target"], columns.values(), strict=True))
    first, second = (table_of(tmp_path, each, **everything) for each in (columns, swapped))
    assert first.fingerprint != second.fingerprint


def test_a_copy_is_no_partner_in_a_pair_and_folds_share_out_the_classes(tmp_path):
    x = np.random.default_rng(0).integers(256, size=(18, WIDTH), dtype="u1")
    for copy in "ab":
        save_images(x, [tmp_path / str(n // 2) / f"{n}{copy}.png" for n in range(18)])
    keys = {"task": "pairs", "validation_fraction": 0, "test_fraction": 0.2, "folds": 3}
    keys |= OF_IMAGES | OF_VIEWS | NO_PAIRS | {"family_run": 1}
    tested = []
    for fold in range(3):
        data = image_folder.load(root=str(tmp_path), fold=fold, **keys)
        images = data.splits["test"].load(np.arange(len(data.splits["test"])), None)["images"]
        assert (images[:, 0] != images[:, 1]).any(axis=(1, 2, 3)).all()
        tested += {image.tobytes() for image in images.reshape(-1, 4, 4, 3)}
    assert len(tested) == len(set(tested)) == 18
