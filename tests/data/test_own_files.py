"""Files as users have them: bad images, copies across splits, odd names, and the limits."""

import json
import struct
import zipfile
import zlib

import fuzz
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import harness
from normscope.data import archives
from normscope.data.folders import as_folder, finder
from normscope.data.images import ImageStore, read_image
from normscope.data.tables import read_table
from normscope.data.text import read_json
from normscope.errors import UserError
from normscope.families.depth.datasets.numbers import read_calibration, read_rows
from normscope.families.taskonomy import maps
from normscope.families.taskonomy.views import Encoding
from normscope.families.vqa.datasets.daquar import read_triples
from normscope.families.vqa.datasets.table import read_questions


def save_noise(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(24, 32, 3), dtype="u1")).save(
        path
    )


@pytest.fixture
def root(tmp_path):
    """Twelve frames that every family can read, and the same count in each of three classes."""
    for number in range(12):
        save_noise(tmp_path / "rgb" / f"{number}.png", number)
        (tmp_path / "depth").mkdir(exist_ok=True)
        Image.fromarray(np.full((24, 32), 900 + number, "u2")).save(
            tmp_path / f"depth/{number}.png"
        )
        for label in range(3):
            save_noise(tmp_path / "classes" / str(label) / f"{number}.png", [label + 1, number])
    rows = (f"RGB\\{number}.PNG,what?,{number}" for number in range(12))
    (tmp_path / "table.csv").write_text("\n".join(["image,question,answer", *rows]))
    return tmp_path


CLASSES = ("data=image_folder", "data.root={}/classes")
PAIRED = ("data=paired_folders", "data.root={}", "data.task=rgb2depth", "data.units_per_metre=1000")
VIDEO = ("data=video", "data.root={}/rgb", "data.field_of_view=60", "data.task=snippets")


def data_in(root, overrides, *more):
    whole = ("data.validation_fraction=0", "data.test_fraction=0", "data.image_size=16")
    return harness.data_for(*(override.format(root) for override in overrides), *whole, *more)


@pytest.mark.parametrize(
    ("overrides", "damaged", "left"),
    [
        (("data=vqa_table", "data.root={}/table.csv"), "rgb", 10),
        ((*CLASSES, "data.task=classification", "data.cache=false"), "classes/1", 34),
        ((*CLASSES, "data.task=pairs"), "classes/1", 34),
        (PAIRED, "depth", 10),
        (VIDEO, "rgb", 6),  # Frames 1 to 4 and 6 to 11 hold two and four snippets.
    ],
)
def test_bad_images_are_listed_together_or_skipped_and_counted(overrides, damaged, left, root):
    bad = [root / damaged / name for name in ("0.png", "5.png")]
    bad[0].write_text("no image")
    bad[1].write_bytes(bad[1].read_bytes()[:50])
    with pytest.raises(UserError, match=r"2 of \d+ .*0\.png.*5\.png.*data.skip_bad_images=true"):
        data_in(root, overrides)
    data = data_in(root, overrides, "data.skip_bad_images=true")
    assert (sorted(data.skipped_files), len(data.splits["train"])) == (bad, left)
    batch = data.splits["train"].load(np.arange(left), None)
    pixels = next(batch[key] for key in ("map", "image", "images", "frames") if key in batch)
    assert pixels.reshape(-1, *pixels.shape[-3:]).any(axis=(1, 2, 3)).all()
    with pytest.raises(UserError, match="cannot be read"):  # Now from the cache.
        data_in(root, overrides)


@pytest.mark.full
def test_a_run_records_the_files_that_it_skipped(root, train):
    (root / "rgb" / "3.png").unlink()
    table = ("data=vqa_table", f"data.root={root}/table.csv", "data.image_size=16")
    run = train(*harness.brief("vqa_attention"), *table, "data.skip_bad_images=true", "debug=quick")
    assert json.loads((run.path / "data.json").read_text())["skipped_files"] == [
        str(root / "RGB" / "3.PNG")
    ]


def test_a_long_list_of_bad_images_is_written_out_whole(tmp_path):
    with pytest.raises(UserError, match="and 18 more") as refusal:
        ImageStore([tmp_path / f"{number}.png" for number in range(30)], (4, 4))
    with open(str(refusal.value).split("listed in ")[1][:-1]) as file:  # noqa: PTH123
        assert len(file.readlines()) == 30


def test_a_copy_of_a_test_image_is_not_trained_on(tmp_path, caplog):
    for seed, name in enumerate(["train/a/1.png", "train/b/1.png", "test/a/2.png", "test/b/2.bmp"]):
        save_noise(tmp_path / name, seed % 3)
    data = data_in(tmp_path, ("data=image_folder", "data.root={}", "data.task=classification"))
    assert [len(split) for split in data.splits.values()] == [1, 2]
    assert "1 image of train with the same pixels" in caplog.text and "a/1.png" in caplog.text


def test_a_target_is_turned_like_its_image(tmp_path):
    labels, exif = np.arange(6, dtype="u1").reshape(2, 3), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(labels)).save(tmp_path / "labels.png", exif=exif)
    assert (maps.segment_ids(tmp_path / "labels.png", (2, 3), Encoding()) == labels).all()


def test_a_listed_name_finds_its_file_unless_two_could_be_meant(tmp_path):
    for name in ("Cafe\u0301/a.JPG", "b.png", "B.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert finder(tmp_path)("café\\A.jpg") == tmp_path / "Cafe\u0301/a.JPG"
    assert not finder(tmp_path)("b.PNG").exists()


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_an_image_past_the_limit_is_refused_from_its_header(side, tmp_path):
    Image.new("1", (1, 1)).save(path := tmp_path / "huge.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(ValueError, match="limit of 150,000,000 pixels"):
        read_image(path, (4, 4))


def test_an_endless_file_is_refused_but_a_long_cell_is_not(tmp_path):
    (path := tmp_path / "table.csv").write_text(f"a,b\n1,{'x' * 10**6}\n")
    assert len(read_table(path, ["a", "b"])[0].cells["b"]) == 10**6
    with path.open("ab") as file:
        file.truncate(10**11)  # Sparse, and far too large to read.
    with pytest.raises(UserError, match="GB, but the limit"):
        read_table(path, ["a", "b"])


def test_archives_unpack_inside_their_folder_and_within_the_limit(tmp_path, monkeypatch):
    with zipfile.ZipFile(path := tmp_path / "data.zip", "w") as archive:
        for name in ("../up.txt", "windows\\in.txt", "macXX.txt"):
            archive.writestr(name, "12345")
    path.write_bytes(path.read_bytes().replace(b"macXX", "macé".encode()))
    folder = as_folder(path)
    names = {file.relative_to(folder).as_posix() for file in folder.rglob("*.txt")}
    assert names == {"up.txt", "windows/in.txt", "macé.txt"}
    monkeypatch.setattr(archives, "MOST_UNPACKED_BYTES", 14)
    with pytest.raises(UserError, match="the limit for a zip"):
        as_folder(path)


NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
SAVED_AS = st.tuples(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from([" ", "\t", ",", "; "]),
)


@given(st.lists(st.lists(NUMBERS, min_size=4, max_size=4), min_size=1, max_size=5), SAVED_AS)
def test_numbers_read_back_however_they_were_saved(tmp_path_factory, rows, saved_as):
    (encoding, ending, separator), path = saved_as, tmp_path_factory.getbasetemp() / "numbers.txt"
    lines = [separator.join(map(repr, row)) for row in rows]
    path.write_bytes(ending.join(["# poses", *lines]).encode(encoding))
    assert read_rows(path, 4).tolist() == rows
    path.write_bytes(ending.join(["calib_time: noon", f"p_RECT : {lines[0]}"]).encode(encoding))
    assert read_calibration(path, P_rect=(2, 2))[0].ravel().tolist() == rows[0]


PIECES = [b"a,b", b"a;b", b'"', b"\n", b"\r", b"\0", b"\xff\xfe", b"\xe9", b'{"a":', b"[" * 3000]


@given(st.lists(st.sampled_from([*PIECES, b"1", b"}", b"K:"]) | st.binary(max_size=6), max_size=12))
def test_any_bytes_are_read_or_refused_by_name(tmp_path_factory, pieces):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(b"".join(pieces))
    for read in (
        lambda: read_table(path, ["a", "b"]),
        lambda: read_json(path),
        lambda: read_rows(path, 1),
        lambda: read_calibration(path, K=(1, 1)),
        lambda: read_triples(path),
    ):
        try:
            read()
        except UserError as error:
            assert str(path) in str(error)


def test_quotes_that_open_a_sentence_stay_and_decimal_commas_are_refused(tmp_path):
    (path := tmp_path / "a.txt").write_text('a\tb\n"STOP" is where?\t"x ""y""" \n')
    assert read_table(path, ["a", "b"])[0].cells == {"a": '"STOP" is where?', "b": 'x "y"'}
    path.write_text("1,5 2,5")
    with pytest.raises(UserError, match=r"line 1 .*decimal commas"):
        read_rows(path, 4)


@pytest.mark.parametrize(
    "header",
    [
        "file_name,question,answer,other",
        "img_name,question,answer,img_id",
        "Figure_path,Question,Answer,Answer_label",
        "image,question,multiple_choice_answer,image_id",
    ],
)
def test_questions_are_found_under_the_names_of_public_sets(tmp_path, header):
    cells = ["a.png", "Why?", "no", "7"]
    (tmp_path / "t.csv").write_text(f"{header}\n{','.join(cells)}")
    (tmp_path / "t.jsonl").write_text(json.dumps(dict(zip(header.split(","), cells, strict=True))))
    for name in ("t.csv", "t.jsonl"):
        (found,) = read_questions(tmp_path / name)["train"]
        assert [found.image, found.text, *found.answers] == cells[:3]


@pytest.mark.parametrize("parser", ["calibrations", "poses", "lists", "tables", "features"])
def test_the_fuzzer_starts_from_files_that_its_readers_take(parser, tmp_path):
    choices = fuzz.readers()[parser]
    for number, reader in enumerate(choices):
        assert len(fuzz.read_input(choices, tmp_path, fuzz.seed_of(number, reader)))
