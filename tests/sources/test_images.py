import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from palix.data import images
from palix.data.images import IMAGE_SUFFIXES, image_size, open_image, upright_corners
from palix.errors import BadRow

CORNER = (0, 0, 16, 8)


def marked_photo(path, orientation):
    """Stores a black 64x32 image whose CORNER is white."""
    image = Image.new("RGB", (64, 32))
    image.paste("white", CORNER)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(path, exif=exif)
    return image, exif


def white_region(image):
    return image.convert("L").point(lambda level: 255 * (level > 128)).getbbox()


def distance(one, other):
    return np.abs(np.asarray(one, dtype=float) - np.asarray(other)).mean()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(tmp_path, suffix, orientation):
    path = tmp_path / f"photo{suffix}"
    stored, exif = marked_photo(path, orientation)
    stored.info["exif"] = exif.tobytes()
    upright = ImageOps.exif_transpose(stored)
    with Image.open(path) as opened:
        for picture in (path, path.read_bytes(), opened, open_image(path)):
            assert image_size(picture) == upright.size
            assert white_region(open_image(picture)) == white_region(upright)
    assert upright_corners(path, [CORNER]) == [white_region(upright)]


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("cmyk.tif", Image.new("CMYK", (4, 4), (0, 255, 255, 0)), (255, 0, 0)),
        ("grey.png", Image.new("L", (4, 4), 90), (90, 90, 90)),
        ("clear.png", Image.new("RGBA", (4, 4), (0, 0, 0, 0)), (255, 255, 255)),
        ("half.png", Image.new("LA", (4, 4), (0, 128)), (127, 127, 127)),
        ("16bit.png", Image.new("I;16", (4, 4), 10280), (40, 40, 40)),
        ("12bit.png", Image.new("I;16", (4, 4), 2048), (128, 128, 128)),
        ("float.tif", Image.new("F", (4, 4), 0.2), (51, 51, 51)),
    ],
)
def test_colours(write, name, image, expected):
    assert open_image(write(name, image)).getpixel((1, 1)) == expected


def test_an_animation_gives_its_first_frame(tmp_path):
    first, second = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    first.save(tmp_path / "blink.gif", save_all=True, append_images=[second])
    assert open_image(tmp_path / "blink.gif").getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize(("at_least", "size"), [(None, (800, 400)), (100, (200, 100)), (101, (400, 200))])
def test_large_jpegs_decode_at_reduced_scale(write, at_least, size):
    assert open_image(write("large.jpg", Image.new("RGB", (800, 400))), at_least=at_least).size == size


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_a_truncated_file_has_a_size_but_no_pixels(write, form):
    whole = io.BytesIO()
    Image.effect_noise((90, 60), 50).save(whole, form)
    path = write("cut.img", whole.getvalue()[:1500])
    assert image_size(path) == (90, 60)
    with pytest.raises(BadRow, match=r"cut\.img cannot be decoded"):
        open_image(path)


@pytest.mark.parametrize("read", [open_image, image_size])
def test_bad_files_are_named(tmp_path, write, monkeypatch, read):
    monkeypatch.setattr(images, "MAX_PIXELS", 99)
    for path, fault in [
        (tmp_path / "gone.jpg", "gone.jpg does not exist"),
        (write("empty.jpg", b""), "empty.jpg is empty"),
        (write("huge.png", Image.new("1", (10, 10))), "huge.png has over 99 pixels"),
    ]:
        with pytest.raises(BadRow, match=fault):
            read(path)


def test_awkward_real_images(data_dir):
    folder = data_dir / "odd_images"
    opened = {path: open_image(path) for path in folder.rglob("*") if path.suffix in IMAGE_SUFFIXES}
    assert len(opened) == 40
    for path, image in opened.items():
        assert (image.mode, image.size) == ("RGB", image_size(path))
        if path.parent.name == "exif_orientation":
            assert distance(image, opened[path.with_stem(path.stem[:-1] + "1")]) < 6
    pillow = folder / "pillow"
    assert distance(opened[pillow / "pil_sample_cmyk.jpg"], opened[pillow / "pil_sample_rgb.jpg"]) < 15
    assert distance(opened[pillow / "i_trns.png"], opened[pillow / "l_trns.png"]) < 1
