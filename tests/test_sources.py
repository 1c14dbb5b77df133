"""Data in the layouts that it is shipped in, and the paper's sets."""

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from commands import densegcrf, refusal
from densegcrf.data.lists import read_list
from densegcrf.data.sources import find_images, find_pairs
from densegcrf.errors import InputError
from densegcrf.tasks import TASKS
from drawn_photos import read_labels


def make(root, *names, **lists):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".mat"):
            savemat(root / name, {"GTcls": {"Segmentation": np.uint8([[0, 15], [3, 0]])}})
        else:
            Image.new("L", (2, 2)).save(root / name)
    for name, text in lists.items():
        path = root / f"{name.replace('_', '/')}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def relative(pairs, root):
    return [" ".join(str(path.relative_to(root)) for path in pair) for pair in pairs]


@pytest.fixture
def voc(tmp_path):
    make(
        tmp_path,
        *(f"JPEGImages/{name}.jpg" for name in "abcd"),
        *(f"SegmentationClass/{name}.png" for name in "ab"),
        *(f"SegmentationClassAug/{name}.png" for name in "ac"),
        ImageSets_Segmentation_train="a\r\n",
        ImageSets_Segmentation_val="b\n\n",
        ImageSets_Segmentation_aug="a\nc\n",
        ImageSets_Segmentation_test="d\n",
        deeplab="/JPEGImages/a.jpg /SegmentationClass/a.png\n",
        far_away_and_below_list="/JPEGImages/a.jpg /SegmentationClass/a.png\n",
    )
    return tmp_path


def test_voc_trees_and_their_lists(voc):
    first = ["JPEGImages/a.jpg SegmentationClass/a.png"]
    sets, far = voc / "ImageSets/Segmentation", voc / "far/away/and/below/list.txt"
    for pairs in (find_pairs(voc), find_pairs(voc / "deeplab.txt"), find_pairs(far, root=voc)):
        assert relative(pairs, voc) == first
    assert find_pairs(voc, voc_set="val")[0].image.stem == "b"
    augmented = [*first, "JPEGImages/c.jpg SegmentationClassAug/c.png"]
    assert relative(find_pairs(sets / "aug.txt"), voc) == augmented
    assert find_images(sets / "test.txt") == [voc / "JPEGImages/d.jpg"]
    make(voc, ids="a\nnone\n")
    with pytest.raises(InputError, match="line 2: no image is called 'none'"):
        find_pairs(voc / "ids.txt")


def test_folders(tmp_path):
    make(tmp_path, "a/Images/x y.JPG", "a/masks/x y.PNG", "b/1.jpg", "b/1.png", "c/1.bmp")
    assert relative(find_pairs(tmp_path / "a"), tmp_path) == ["a/Images/x y.JPG a/masks/x y.PNG"]
    assert relative(find_pairs(tmp_path / "b"), tmp_path) == ["b/1.jpg b/1.png"]
    make(tmp_path, "d/1.png", "a/labels/x y.png")
    assert relative(find_pairs(tmp_path / "c", tmp_path / "d"), tmp_path) == ["c/1.bmp d/1.png"]
    for folder, message in (("c", "holds no labels"), ("a", "are the labels in")):
        with pytest.raises(InputError, match=message):
            find_pairs(tmp_path / folder)


def test_voc_with_sbd_leaves_out_vocs_validation_images(voc):
    make(voc / "sbd", *(f"img/{n}.jpg" for n in "abe"), *(f"cls/{n}.mat" for n in "abe"))
    densegcrf("dataset", "voc", voc, voc / "sbd", "--out", voc / "out")
    pairs = read_list(voc / "out/train.txt")
    expected = ["JPEGImages/a.jpg SegmentationClass/a.png", "sbd/img/e.jpg sbd/cls/e.mat"]
    assert relative(pairs, voc) == expected
    assert pairs[1].read(TASKS["voc"])[1].tolist() == [[0, 15], [3, 0]]
    (voc / "out/val.txt").write_text("mine")
    assert "differs" in refusal("dataset", "voc", voc, voc / "sbd", "--out", voc / "out")


def test_pascal_part_is_merged_to_six_parts_of_people(voc):
    def structs(rows, *fields):
        return np.array(rows, [(field, object) for field in fields])

    def write(name, **objects):
        rows = []
        for kind, parts in objects.items():
            masks = [(part, np.uint8(np.arange(8).reshape(2, 4) == at)) for at, part in parts]
            rows.append((kind, np.ones((2, 4), np.uint8), structs(masks, "part_name", "mask")))
        savemat(voc / f"{name}.mat", {"anno": {"objects": structs(rows, "class", "mask", "parts")}})

    names = ["hair", "neck", "ruarm", "lhand", "luleg", "rfoot"]
    write("a", person=list(enumerate(names, 1)), dog=[(0, "head")], chair=[])
    write("b", person=[(2, "torso")])
    write("c", person=[])
    make(voc, ImageSets_Main_train="a\nc\nd\n", ImageSets_Main_val="b\n")
    densegcrf("dataset", "parts", voc, voc, "--out", voc / "out")
    (pair,) = read_list(voc / "out/train.txt")
    assert read_labels(pair.labels, TASKS["parts"]).ravel().tolist() == [0, 1, 2, 3, 4, 5, 6, 0]
    with pytest.raises(InputError, match="--task parts"):
        read_labels(pair.labels, TASKS["voc"])
    pair.labels.write_bytes(pair.labels.read_bytes()[:200])
    with pytest.raises(InputError, match=r"can't read .*a\.mat"):
        read_labels(pair.labels, TASKS["parts"])
