"""Images of 10 to 14 bits in 16-bit files keep their grey levels, on one scale for the set."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import harness
import normscope
from normscope import UserError
from normscope.config.components import build
from normscope.data.images import ImageStore, read_image
from normscope.runs.directory import RunDirectory
from released import cases

SIZE = (16, 16)
RAMP = np.arange(256).reshape(SIZE)


def with_bits(levels, bits):
    return np.rint(levels / 255 * (2**bits - 1)).astype(np.uint16)


def write_png(path, values):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + zlib.crc32(content).to_bytes(4)

    kind = {1: 0, 2: 4, 3: 2, 4: 6}[np.atleast_3d(values).shape[2]]
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, kind, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    return path


def write_tiff(path, rgb, orientation=1, is_planar=False):
    height, width, _ = rgb.shape
    tags = {256: width, 257: height, 258: 16, 259: 1, 262: 2, 273: 8, 274: orientation, 277: 3}
    tags |= {278: height, 279: 2 * rgb.size}
    entries = [struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()]
    content = rgb.astype("<u2").tobytes()
    if is_planar:  # A strip for each channel. Their offsets and sizes follow the pixels.
        end, size = 8 + len(content), len(content) // 3
        content = np.moveaxis(rgb, 2, 0).astype("<u2").tobytes()
        content += struct.pack("<6I", 8, 8 + size, 8 + 2 * size, size, size, size)
        entries[5] = struct.pack("<HHII", 273, 4, 3, end)
        entries[-1] = struct.pack("<HHII", 279, 4, 3, end + 12)
        entries.append(struct.pack("<HHIHH", 284, 3, 1, 2, 0))
    start = b"II*\0" + struct.pack("<I", 8 + len(content)) + content
    path.write_bytes(start + struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4))
    return path


def write_ppm(path, rgb):
    path.write_bytes(b"P6 16 16 65535\n" + rgb.astype(">u2").tobytes())
    return path


def read_all(paths, **options):
    return ImageStore(paths, SIZE, **options).take(np.arange(len(paths)))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("options", [{}, {"cached": False}, {"lazy": True}])
def test_a_set_has_one_scale_and_its_8_bit_files_stay_as_they_are(tmp_path, bits, options):
    levels = [RAMP, RAMP // 4, RAMP // 2]
    paths = [write_png(tmp_path / f"{n}.png", with_bits(levels[n], bits)) for n in (0, 1)]
    Image.fromarray(np.uint8(levels[2])).save(tmp_path / "8.png")
    found = read_all([*paths, tmp_path / "8.png"], **options)
    np.testing.assert_array_equal(found[..., 0], levels)


@pytest.mark.parametrize("write", [write_png, write_tiff, write_ppm])
def test_colour_keeps_its_lower_bits(tmp_path, write):
    rgb = np.dstack([RAMP, RAMP.T, 255 - RAMP])
    np.testing.assert_array_equal(read_all([write(tmp_path / "a", with_bits(rgb, 10))])[0], rgb)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("opaque", [4095, 65500])
def test_alpha_has_no_say_in_the_depth(tmp_path, channels, opaque):
    alpha = np.where(RAMP < 16, 0, opaque)
    path = write_png(tmp_path / "a.png", np.dstack([*[with_bits(RAMP, 12)] * channels, alpha]))
    np.testing.assert_array_equal(read_all([path])[0, ..., 1], np.where(alpha, RAMP, 255))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("is_planar", [False, True])
def test_deep_colour_is_turned_as_pillow_turns_it(tmp_path, orientation, is_planar):
    rgb = np.dstack([RAMP, RAMP.T, 255 - RAMP])
    full = write_tiff(tmp_path / "full.tif", with_bits(rgb, 16), orientation)
    deep = write_tiff(tmp_path / "deep.tif", with_bits(rgb, 12), orientation, is_planar)
    np.testing.assert_array_equal(read_image(deep, SIZE, 12), read_image(full, SIZE, 16))


def test_a_set_depth_overrides_the_found_one_and_has_its_own_cache_entry(tmp_path):
    paths = [write_png(tmp_path / "a.png", with_bits(RAMP, 10))]
    assert [read_all(paths, bit_depth=bits).max() for bits in (None, 12, 16)] == [255, 64, 4]


def test_stray_values_do_not_crush_the_set(tmp_path):
    def with_one(value):
        return [write_png(tmp_path / f"{value}.png", np.where(RAMP, with_bits(RAMP, 12), value))]

    expected = np.where(RAMP, RAMP, 255)
    np.testing.assert_array_equal(read_all(with_one(65535))[0, ..., 0], expected)
    with pytest.raises(UserError, match=r"40000\.png reaches 40000. Set data.bit_depth=12"):
        read_all(with_one(40000))
    np.testing.assert_array_equal(read_all(with_one(40000), bit_depth=12)[0, ..., 0], expected)
    Image.fromarray(np.int32(16 * RAMP - 1000)).save(tmp_path / "signed.tif")
    with pytest.raises(UserError, match=r"signed\.tif has negative values"):
        read_all([tmp_path / "signed.tif"])


def test_an_offset_that_would_crush_the_set_is_refused(tmp_path):
    paths = [write_png(tmp_path / "scan.png", 32768 + with_bits(RAMP, 12))]
    with pytest.raises(UserError, match=r"scan\.png .* and 36863, but should start near 0"):
        read_all(paths)
    assert len(np.unique(read_all(paths, bit_depth=16))) <= 17


def test_without_a_depth_a_file_is_refused_rather_than_crushed(tmp_path):
    with pytest.raises(ValueError, match=r"only up to 4095.*--bit-depth"):
        read_image(write_png(tmp_path / "a.png", with_bits(RAMP, 12)), SIZE)


@pytest.mark.parametrize("name", ["siamese", "depth", "dense", "vqa"])
def test_a_released_run_goes_on_with_all_16_bits(name):
    data = RunDirectory(cases.HERE / "runs" / name).config()["data"]
    assert data["bit_depth"] == 16
    assert "bit_depth" in data["spec"]["kept"]


def write_set(root, bits, brightest=255):
    """Frames, classes and a table of questions at once. Returns each file's 8-bit levels."""
    random, rows, levels = np.random.default_rng(0), ["image,question,answer"], {}
    for name in "ab":
        for number in range(4):
            path = root / name / f"{number}.png"
            levels[path] = random.integers(brightest + 1, size=SIZE).astype(np.uint8)
            write_png(path, with_bits(levels[path], bits))
            rows.append(f"{name}/{number}.png,Which?,{name}")
    (root / "table.csv").write_text("\n".join(rows))
    return levels


@pytest.mark.parametrize(
    ("key", "overrides"),
    [
        ("images", "model=siamese data=image_folder"),
        ("query_inputs", "model=maml data=image_folder data.task=episodes data.ways=2"),
        ("image", "model=vqa_attention data=vqa_table"),
        ("frames", "model=depth_pose data=video data.field_of_view=60"),
    ],
)
def test_every_family_reads_by_the_depth(tmp_path, key, overrides):
    levels = {own.tobytes() for own in write_set(tmp_path, 12).values()}
    root = tmp_path / "table.csv" if key == "image" else tmp_path
    whole = ("data.validation_fraction=0", "data.test_fraction=0", "data.image_size=16")
    settings = harness.compose(*overrides.split(), f"data.root={root}", *whole).data
    for given, bits in (({}, 12), ({"bit_depth": 14}, 14)):
        data = build("data", settings | given)
        image = data.splits["train"].load(np.array([0]), None)[key].reshape(-1, *SIZE, 3)[0]
        assert (data.bit_depth, image[..., 0].tobytes() in levels) == (bits, bits == 12)


def test_a_run_keeps_its_depth_for_other_files_and_for_its_export(tmp_path, train):
    import tensorflow as tf

    write_set(tmp_path / "own", 12)
    settings = ("model=keras", "data=image_folder", "data.image_size=16", "trainer.steps=1")
    brief = ("data.validation_fraction=0", "data.test_fraction=0", "hardware.eager=true")
    run = train(*settings, f"data.root={tmp_path / 'own'}", *brief)
    model = normscope.load(run.path)
    assert model.config.data["bit_depth"] == 12
    dim = write_set(tmp_path / "dim", 12, brightest=60)  # By itself, this would have 10 bits.
    for path, levels in dim.items():
        (tmp_path / "plain" / path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(levels).save(tmp_path / "plain" / path.parent.name / path.name)
    deep, plain = (
        model.evaluate("data=image_folder", f"data.root={tmp_path / name}", "data.test_fraction=1")
        for name in ("dim", "plain")
    )
    assert deep == pytest.approx(plain, rel=1e-6)

    path, levels = next(iter(dim.items()))
    values = with_bits(np.dstack([levels] * 3), 12)
    expected, *others = (p.values["logits"] for p in model.predict(levels, path, values))
    served = tf.saved_model.load(str(model.export(tmp_path / "served")))
    others.append(served.serve_uint16(image=values[None])["logits"][0])
    np.testing.assert_allclose(others, [expected] * 3, atol=1e-6)
    bright = write_png(tmp_path / "bright.png", with_bits(levels, 16))
    with pytest.raises(UserError, match=r"bright\.png .* 12 bits end at 4095"):
        model.predict(bright)
    (found,) = model.predict(bright, bit_depth=16)
    np.testing.assert_allclose(found.values["logits"], expected, atol=1e-6)
