import numpy as np
import pytest
from PIL import Image

from normscope import UserError
from normscope.data.images import ImageStore, augment, read_image, size_on_disk

pytestmark = pytest.mark.plain

GREY = np.repeat(np.uint8([[0, 255, 255], [0, 0, 255]]), 2, axis=0)
RGB = np.stack([GREY] * 3, axis=-1)


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "1", "RGBA", "LA", "CMYK"])
def test_every_mode_reads_as_the_same_rgb(mode, tmp_path):
    Image.fromarray(RGB).convert(mode).save(tmp_path / "image.tiff")
    np.testing.assert_array_equal(read_image(tmp_path / "image.tiff", (4, 3)), RGB)


def test_sixteen_bits_are_scaled_and_transparency_is_white(tmp_path):
    Image.fromarray(np.uint16([[0, 100 * 257, 65535]])).save(tmp_path / "deep.png")
    assert read_image(tmp_path / "deep.png", (1, 3))[0, :, 0].tolist() == [0, 100, 255]
    Image.new("RGBA", (1, 1), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    assert read_image(tmp_path / "clear.png", (1, 1)).tolist() == [[[255, 255, 255]]]


# By EXIF orientation: from the upright image to the stored one.
STORED = {
    2: np.fliplr,
    3: lambda x: x[::-1, ::-1],
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda x: x[::-1, ::-1].T,
    8: lambda x: np.rot90(x, -1),
}


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    "name", ["a.png", "late.png", "a.jpg", "a.webp", "a.avif", "a.tif", "lzw.tif"]
)
def test_every_format_comes_out_upright(tmp_path, name, mode):
    upright, path = (
        np.kron(np.uint8([[0, 50, 100], [150, 200, 250]]), np.ones((16, 16), "u1")),
        tmp_path / name,
    )
    for orientation, stored in STORED.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        options = {"compression": "tiff_lzw"} if name == "lzw.tif" else {}
        Image.fromarray(stored(upright)).convert(mode).save(path, exif=exif, **options)
        if name == "late.png":  # With the orientation behind the pixels.
            data = path.read_bytes()
            start, end = data.index(b"eXIf") - 4, data.index(b"IDAT") - 4
            path.write_bytes(data[:start] + data[end:-12] + data[start:end] + data[-12:])
        assert size_on_disk(path) == upright.shape
        assert np.abs(read_image(path, upright.shape)[..., 0] - upright.astype(int)).mean() < 4


def test_bad_images_are_listed_together(tmp_path):
    paths = [tmp_path / f"{name}.png" for name in ("good", "first", "second")]
    Image.fromarray(RGB).save(paths[0])
    with pytest.raises(UserError, match=r"2 of 3 images are missing: .*first.*second"):
        ImageStore(paths, (4, 4))
    paths[1].write_text("no picture")
    paths[2].write_bytes(paths[0].read_bytes()[:45])
    with pytest.raises(UserError, match=r"2 of 3 images cannot be read: .*first.*second"):
        ImageStore(paths, (4, 4))


def test_augmentation_reaches_every_shift_and_both_sides():
    images = np.zeros((400, 9, 9, 1), np.uint8)
    images[:, 4, 2] = 1
    seeds = np.random.default_rng(0).integers(2**63, size=400)

    def places(**options):
        return {(y, x) for _, y, x, _ in np.argwhere(augment(images, seeds, **options)).tolist()}

    assert places(shift=0, flip=True) == {(4, 2), (4, 6)}
    assert places(shift=1, flip=False) == {(y, x) for y in (3, 4, 5) for x in (1, 2, 3)}
    assert len(places(shift=1, flip=True)) == 18
