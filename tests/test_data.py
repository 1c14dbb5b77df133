"""Images, labels and lists, as people really save them."""

import numpy as np
import pytest
from PIL import Image

from densegcrf.data import images
from densegcrf.data.lists import Pair, check_pairs, read_list
from densegcrf.errors import InputError

LABELS = np.array([[0, 1, 2], [2, 255, 0]], np.uint8)


@pytest.mark.parametrize(
    "text",
    [
        "a b/x.jpg y z.PNG\n",
        "\ufeffa b/x.jpg y z.PNG\r\n\r\n",
        "# images and labels\n\n  a b/x.jpg\ty z.PNG  ",
        '"a b/x.jpg","y z.PNG"\r,\r',
        "a b\\x.jpg; y z.PNG;\n",
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert read_list(tmp_path / "list.txt") == [(tmp_path / "a b/x.jpg", tmp_path / "y z.PNG")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.jpg a.png\nb.jpg\n", "line 2"),
        (b"a.jpg a.png c.png\n", "line 1"),
        (b"image label\na.jpg a.png\n", "line 1.*start it with #"),
        (b"\n\n", "lists no images"),
        ("a.jpg a.png".encode("utf-16"), "UTF-8"),
        ("a.jpg a.png".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_bad_lists(tmp_path, content, message):
    (tmp_path / "list.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_list(tmp_path / "list.txt")


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "LA", "16-bit"])
def test_labels_are_indices_in_any_mode(tmp_path, mode):
    path = tmp_path / "labels.png"
    if mode == "P":
        images.write_labels(path, LABELS)
        assert Image.open(path).convert("RGB").getpixel((1, 0)) == (128, 0, 0)
    elif mode == "16-bit":
        Image.fromarray(LABELS.astype(np.uint16)).save(path)
    else:
        Image.fromarray(LABELS).convert(mode).save(path)
    np.testing.assert_array_equal(images.read_labels(path, 3), LABELS)


def test_one_bit_labels_are_zero_and_one(tmp_path):
    Image.fromarray(LABELS == 2).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(images.read_labels(tmp_path / "mask.png", 2), LABELS == 2)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("range.png", LABELS + 1, "has label 3"),
        ("wide.png", LABELS.astype(np.uint16) + 256, "has label 256"),
        ("colours.png", images.PALETTE[LABELS], "holds colours"),
        ("lossy.jpg", LABELS, "is a JPEG"),
        ("fractions.tif", LABELS.clip(0, 2).astype(np.float32) / 2, "has label 0.5"),
    ],
)
def test_bad_labels(tmp_path, name, array, message):
    Image.fromarray(array).save(tmp_path / name)
    with pytest.raises(InputError, match=f"{name} {message}"):
        images.read_labels(tmp_path / name, 3)


def test_photos_are_upright_rgb(tmp_path):
    grey = np.arange(6, dtype=np.uint8).reshape(2, 3) * 40
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(grey).convert("CMYK").save(tmp_path / "print.TIF")
    for path in images.in_folder(tmp_path):
        np.testing.assert_array_equal(images.read_image(path), np.dstack([grey] * 3))


def test_the_check_names_every_bad_pair(tmp_path):
    photo, labels, small, cut = (tmp_path / f"{name}.png" for name in ("a", "b", "small", "cut"))
    Image.new("RGB", (3, 2)).save(photo)
    images.write_labels(labels, LABELS)
    images.write_labels(small, LABELS[:1])
    cut.write_bytes(photo.read_bytes()[:45])
    pairs = [(photo, labels), (photo, small), (cut, labels), (tmp_path / "gone.png", labels)]
    with pytest.raises(InputError, match=r"(?s)3 of 4.*small.png is 3x1.*cut.png.*gone.png"):
        check_pairs([Pair(*pair) for pair in pairs], 3)


def test_a_mask_of_0_and_255_is_not_taken_for_background_and_ignore(tmp_path):
    mask = tmp_path / "mask.png"
    images.write_labels(mask, np.array([[0, 255]], np.uint8))
    with pytest.raises(InputError, match="0 and 255"):
        check_pairs([Pair(mask, mask)], 2)
