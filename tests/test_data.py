"""Images, labels and lists, as people really save them."""

import numpy as np
import pytest
from PIL import Image

from densegcrf.data import images
from densegcrf.data.dataset import Dataset, split
from densegcrf.data.lists import Pair, list_text, read_list
from densegcrf.errors import InputError
from densegcrf.tasks import OTHER, TASKS, Task
from drawn_photos import read_labels

LABELS = np.array([[0, 1, 2], [2, 255, 0]], np.uint8)
THREE = Task.numbered(3)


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
    np.testing.assert_array_equal(read_labels(path, THREE), LABELS)


def test_one_bit_labels_are_zero_and_one(tmp_path):
    Image.fromarray(LABELS == 2).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_labels(tmp_path / "mask.png", THREE), LABELS == 2)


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
        read_labels(tmp_path / name, THREE)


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
        Dataset.checked(THREE, [Pair(*pair) for pair in pairs])


def test_a_mask_of_0_and_255_is_not_taken_for_background_and_ignore(tmp_path):
    mask = tmp_path / "mask.png"
    images.write_labels(mask, np.array([[0, 255]], np.uint8))
    with pytest.raises(InputError, match="0 and 255"):
        Dataset.checked(THREE, [Pair(mask, mask)])


@pytest.mark.parametrize("name", ["a.png b", 'say "x", y; z', "José's $HOME", "#1"])
def test_a_written_list_reads_back(tmp_path, name):
    pairs = [Pair(tmp_path / f"{name}.jpg", tmp_path / name / "labels.mat")]
    (tmp_path / "list.txt").write_text(list_text(pairs), encoding="utf-8")
    assert read_list(tmp_path / "list.txt") == pairs
    with pytest.raises(InputError, match="line break"):
        list_text([Pair(tmp_path / "a\nb.jpg", tmp_path / "a.png")])


@pytest.mark.parametrize(
    "form", ["0/255", "0/1", "grey", "1-bit", "16-bit", "RGB", "indices", "swapped", "alpha"]
)
def test_saliency_masks_as_they_are_shipped(tmp_path, form):
    mask = (LABELS == 2).astype(np.uint8)
    image = {
        "0/255": Image.fromarray(mask * 255),
        "0/1": Image.fromarray(mask),
        "grey": Image.fromarray(mask + 127),
        "1-bit": Image.fromarray(mask == 1),
        "16-bit": Image.fromarray(mask * np.uint16(60000) + 1000),
        "RGB": Image.fromarray(mask * 255).convert("RGB"),
        "indices": images.with_palette(mask),
        "swapped": images.with_palette(1 - mask, np.uint8([[255] * 3, [0] * 3])),
        "alpha": Image.fromarray(np.dstack([0 * mask, 255 * mask])),
    }[form]
    image.save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_labels(tmp_path / "mask.png", TASKS["saliency"]), mask)


@pytest.mark.parametrize(
    ("coding", "codes"),
    [("ids", (7, 0, 30)), ("ids", (1000, 2, 1)), ("colours", (255, 0, 0x102030))],
)
def test_coded_labels_are_written_as_they_are_read(tmp_path, coding, codes):
    labels, path = LABELS % 3, tmp_path / "labels.png"
    task = Task(THREE.classes, coding=coding, codes=tuple(zip(codes, range(3))))
    task.kind.image(labels).save(path)
    np.testing.assert_array_equal(read_labels(path, task), labels)
    lacking = Task(THREE.classes, coding=coding, codes=task.codes[:2])
    with pytest.raises(InputError, match=r"holds (30|1|#102030), which the class file lacks"):
        read_labels(path, lacking)
    ignoring = Task(THREE.classes, coding=coding, codes=(*lacking.codes, (OTHER, 255)))
    np.testing.assert_array_equal(read_labels(path, ignoring), np.where(labels == 2, 255, labels))


def test_a_photo_in_both_sets_is_named_and_left_out_of_validation(tmp_path, caplog):
    images.write_labels(tmp_path / "labels.png", LABELS)
    for name, colour in (("a.png", "red"), ("copy.bmp", "red"), ("b.png", "blue")):
        Image.new("RGB", (3, 2), colour).save(tmp_path / name)
    a, copy, b = (
        Pair(tmp_path / n, tmp_path / "labels.png") for n in ("a.png", "copy.bmp", "b.png")
    )
    assert Dataset.checked(THREE, [a], [copy, b]).validation == [b]
    assert f"{copy.image} is {a.image}" in caplog.text
    assert Dataset.checked(THREE, [a], [copy]).validation == [copy]


def test_balanced_weights_favour_rare_classes_and_keep_the_losss_scale():
    weights = Dataset(THREE, [], [], (900, 100, 0), (), {}).balanced_weights()
    assert np.divide(weights, weights[0]) == pytest.approx([1, 3, 20], 1e-3)
    assert np.dot(weights, (0.9, 0.1, 0)) == pytest.approx(1, 1e-3)


def test_a_split_depends_only_on_the_names(tmp_path):
    def held(folder, numbers):
        pairs = [Pair(folder / f"{n}.jpg", folder / f"{n}.png") for n in numbers]
        training, validation = split(pairs, 0.2)
        assert sorted(training + validation) == sorted(pairs)
        return {pair.image.name for pair in validation}

    assert len(held(tmp_path, range(50))) == 10
    assert held(tmp_path, range(50)) == held(tmp_path / "moved", range(49, -1, -1))


@pytest.mark.parametrize("suffix", images.SUFFIXES)
def test_a_truncated_file_is_named(tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 40), dtype=np.uint8)).save(
        path
    )
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=f"can't read .*cut{suffix}"):
        images.read_image(path)
