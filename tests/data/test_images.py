import numpy as np
import pytest
from PIL import Image

from normscope import UserError
from normscope.data.images import ImageStore, augment, read_image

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


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "turned.png", (4, 3)), RGB)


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
