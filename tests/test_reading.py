"""Photos of any format, depth and orientation, and label files that can be read in two ways."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from commands import densegcrf, needs_caffe
from densegcrf import cli
from densegcrf.cli import options
from densegcrf.data import images
from densegcrf.data.dataset import Dataset, contents_of
from densegcrf.data.lists import Pair
from densegcrf.data.samples import Samples
from densegcrf.data.sources import find_pairs
from densegcrf.errors import InputError
from densegcrf.tasks import TASKS, Task
from drawn_photos import read_labels
from image_files import save, save_png, save_pnm, save_tiff, stored

RANDOM = np.random.default_rng(0)
PHOTO = RANDOM.integers(256, size=(16, 24, 3), dtype=np.uint8)
GREY = PHOTO[..., 0]
LABELS = RANDOM.integers(3, size=GREY.shape, dtype=np.uint8)
THREE = Task.numbered(3)
LEVELS = (1000, 1256)  # All of the contrast is in the low byte.
READ_ALL = f"""
import pathlib, sys, numpy
from densegcrf.data.images import read_image
folder = pathlib.Path(sys.argv[1])
numpy.savez(sys.argv[2], **{{p.name: read_image(p, {LEVELS}) for p in folder.iterdir()}})
"""


def draw_every_kind(folder):
    """The upright pixels of each file."""
    expected = {}

    def add(name, writer, values, *arguments, **keywords):
        path = folder / f"{len(expected)}-{name}"
        writer(path, values, *arguments, **keywords)
        colours = np.atleast_3d(values if values.dtype == np.uint8 else values - LEVELS[0])
        expected[path.name] = colours[..., :3] if colours.shape[2] > 2 else colours[..., [0] * 3]

    smooth = np.add.outer(np.arange(16) * 4, np.arange(24) * 2)[..., None] + [0, 40, 90]
    for flat in (GREY, PHOTO):
        deep = flat.astype(np.uint16) + LEVELS[0]
        for turn in range(1, 9):
            add("8.png", save, flat, turn)
            add("8.webp", save, flat, turn, lossless=True)
            add("8.jpg", save, np.uint8(smooth if flat is PHOTO else smooth[..., 0]), turn)
            add("16.png", save_png, deep, turn)
            add("16-alpha.png", save_png, np.dstack([deep, np.full(GREY.shape, 65535)]), turn)
            for values in (flat, deep):
                for order in "<>":
                    add("raw.tif", save_tiff, values, turn, order)
                    add("zip.tif", save_tiff, values, turn, order, flat is PHOTO, deflate=True)
        add("8.bmp", save, flat)
        for values, top in ((flat, 255), (deep, 4095), (deep, 65535)):
            for plain in (False, True):
                add(f"{top}.pnm", save_pnm, values, top, plain)
    add("8.gif", save, GREY)
    add("signed.tif", save_tiff, GREY.astype(np.int16) + LEVELS[0])
    return expected


def test_every_kind_of_file_gives_the_pixels_that_were_drawn(tmp_path):
    for name, pixels in draw_every_kind(tmp_path).items():
        read, loss = images.read_image(tmp_path / name, LEVELS), 5 * name.endswith(".jpg")
        np.testing.assert_allclose(read.astype(int), pixels, atol=loss, err_msg=name)


@needs_caffe
def test_caffes_python_reads_the_same_pixels(tmp_path):
    (folder := tmp_path / "files").mkdir()
    draw_every_kind(folder)
    save(folder / "noise.jpg", PHOTO)
    densegcrf("run", "python", "-c", READ_ALL, folder, tmp_path / "read.npz")
    with np.load(tmp_path / "read.npz") as theirs:
        for path in folder.iterdir():
            ours = images.read_image(path, LEVELS)
            np.testing.assert_array_equal(theirs[path.name], ours, path.name)


def test_an_array_keeps_its_contrast_beside_a_hot_pixel():
    ramp = np.arange(138, 203, dtype=np.uint16).repeat(64).reshape(65, 64)
    ramp[30, 5] = 65535
    assert images.to_8_bits(ramp)[:, 0].tolist() == [*range(0, 256, 4), 255]
    every = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    np.testing.assert_array_equal(images.to_8_bits(every), every >> 8)


def write_set(folder, *photos):
    images.write_labels(folder / "labels.png", LABELS)
    for index, photo in enumerate(photos):
        save_tiff(folder / f"{index}.tif", photo)
    return [Pair(folder / f"{index}.tif", folder / "labels.png") for index in range(len(photos))]


def test_a_set_has_one_range_which_reaches_the_samples(tmp_path):
    dark = np.uint16(64 * LABELS) + 1000
    pairs = write_set(tmp_path, dark, dark + 128, dark + 1)
    data = Dataset.checked(THREE, pairs[:2], pairs[2:])
    assert (data.task.levels, data.validation) == (LEVELS, pairs[2:])
    np.testing.assert_array_equal(pairs[0].read(data.task)[0][..., 1], 64 * LABELS)
    old = Samples("", 3, 33, (1,), (0, 0, 0), (1, 1, 1), 0, 1)
    assert old.make(pairs[:1], 0)[0].max() == 1128 >> 8
    assert replace(old, levels=data.task.levels).make(pairs[:1], 0)[0].max() == 128


@pytest.mark.parametrize("other", [GREY, np.uint16(GREY) * 257], ids=["8 bits", "16 bits"])
def test_mixed_depths_need_levels(tmp_path, other):
    pairs = write_set(tmp_path, np.uint16(GREY) * 16, other)
    with pytest.raises(InputError, match=r"1 of 2 photos don't fit.*--levels"):
        Dataset.checked(THREE, pairs)
    arguments = cli.parse(["train", "data", "--out", "run", "--levels", "0", "4096"])
    task = Dataset.checked(options.with_reading(arguments, THREE), pairs).task
    np.testing.assert_array_equal(pairs[0].read(task)[0][..., 0], GREY)


def test_a_photo_that_doesnt_suit_the_run(tmp_path, caplog):
    full, twelve, eight = write_set(tmp_path, np.uint16(GREY) * 257, np.uint16(GREY) * 16, GREY)
    np.testing.assert_array_equal(images.read_for(full.image, THREE.levels)[..., 0], GREY)
    for read in (
        lambda: images.read_for(twelve.image, THREE.levels),
        lambda: contents_of([twelve], THREE),
    ):
        with pytest.raises(InputError, match=r"--levels 0 65535 or --levels \d+ 40\d\d"):
            read()
    narrow = replace(THREE, levels=LEVELS)
    with pytest.raises(InputError, match="outside the levels 1000 to 1256"):
        images.read_for(full.image, narrow.levels)
    np.testing.assert_array_equal(images.read_for(eight.image, narrow.levels)[..., 0], GREY)
    assert "2.tif has 8 bits" in caplog.text


@pytest.mark.parametrize("turn", range(2, 9))
@pytest.mark.parametrize("width", [16, 24])
@pytest.mark.parametrize("drawn_on", ["upright", "stored"])
def test_labels_fit_a_turned_photo(tmp_path, turn, width, drawn_on):
    pair, truth = Pair(tmp_path / "photo.png", tmp_path / "labels.png"), LABELS[:, :width]
    save(pair.image, 100 * truth, turn)
    save(pair.labels, truth, turn)  # Labels with a tag of their own leave no doubt.
    np.testing.assert_array_equal(pair.read(THREE)[1], truth)
    save(pair.labels, stored(truth, turn if drawn_on == "stored" else 1))
    if turn < 5 or width == 16:
        with pytest.raises(InputError, match="--drawn-on upright or --drawn-on stored"):
            pair.read(THREE)
    else:
        np.testing.assert_array_equal(pair.read(THREE)[1], truth)
    image, labels = pair.read(replace(THREE, drawn_on=drawn_on))
    np.testing.assert_array_equal([image[..., 0] // 100, labels], [truth, truth])


@pytest.mark.parametrize("top", [1, 2, 255, 1000])
@pytest.mark.parametrize("plain", [False, True])
def test_pgm_labels_are_not_rescaled(tmp_path, top, plain):
    save_pnm(tmp_path / "a.pgm", LABELS.clip(0, min(top, 2)), top, plain)
    assert np.array_equal(read_labels(tmp_path / "a.pgm", THREE), LABELS.clip(0, min(top, 2)))


def test_a_clear_ground_is_not_black_paint(tmp_path):
    path, alpha = tmp_path / "labels.png", np.uint8(255) * (LABELS > 0)
    colours = np.uint8([[0, 0, 0], [0, 0, 0], [255, 0, 0]])[LABELS]
    task = replace(THREE, coding="colours", codes=((0xFFFFFF, 0), (0, 1), (0xFF0000, 2)))
    save(path, np.dstack([colours, alpha]))
    with pytest.raises(InputError, match="--transparent background or --transparent ignore"):
        read_labels(path, task)
    for choice, ground in (("background", 0), ("ignore", 255), ("hidden", 1)):
        labels = read_labels(path, replace(task, transparent=choice))
        np.testing.assert_array_equal(labels, np.where(alpha, LABELS, ground))
    save(path, np.dstack([LABELS, alpha]))  # Only the background is clear.
    np.testing.assert_array_equal(read_labels(path, THREE), LABELS)


@pytest.mark.parametrize("ink", [(128, 0, 0), (0, 0, 255), (0, 20, 10), (38, 38, 38)])
@pytest.mark.parametrize("name", ["mask.png", "mask.gif", "mask.jpg"])
def test_a_mask_in_any_one_ink(tmp_path, ink, name):
    mask = np.zeros((48, 48), np.uint8)
    mask[:32, :32] = 1
    save(tmp_path / name, mask[..., None] * np.uint8(ink), quality=95)
    np.testing.assert_array_equal(read_labels(tmp_path / name, TASKS["saliency"]), mask)


@pytest.mark.parametrize(
    ("inks", "message"),
    [
        ([(255, 255, 255), (255, 0, 0), (255, 0, 0)], "several colours"),
        ([0, 1, 255], "grey levels, or classes"),
        ([1, 2, 3], "grey levels, or classes"),
    ],
)
def test_a_mask_whose_object_is_unknown(tmp_path, inks, message):
    save(tmp_path / "mask.png", np.uint8(inks)[LABELS])
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path / "mask.png", TASKS["saliency"])


@pytest.mark.parametrize("name", ["a.gif", "a.tif", "a.png"])
def test_later_frames_are_not_dropped(tmp_path, name):
    save(tmp_path / name, GREY, save_all=True, append_images=[Image.fromarray(~GREY)])
    with pytest.raises(InputError, match="several frames"):
        images.read_image(tmp_path / name)


def test_what_is_passed_over_is_named(tmp_path, caplog):
    photos = ("a.jfif", "b.HEIC", ".c.png", "more/d.png", "._a.jfif")
    for name in (*(f"images/{name}" for name in photos), "masks/a.png", "masks/b.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_pairs(tmp_path) == [(tmp_path / "images/a.jfif", tmp_path / "masks/a.png")]
    passed, spare = (message.split("\n  ") for message in caplog.messages)
    assert passed[0].startswith("Passed over 3 in")
    assert passed[1:] == [".c.png", "b.HEIC", "more/"]
    assert spare[1:] == [str(tmp_path / "masks/b.png")]
