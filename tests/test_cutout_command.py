"""`densegcrf cutout`, on one photo and on a folder of them."""

import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw

from commands import DENSEGCRF
from densegcrf.cli import main
from densegcrf.cutouts.annotations import read_annotations
from densegcrf.data.classes import read_classes
from densegcrf.data.lists import read_list
from drawn_photos import BOX, error, photo
from image_files import save, stored

IMAGE, TRUTH = photo()
ONE = "a.png --box 20 12 100 78"
MANY = "photos --boxes boxes.csv --out out"
HEADER = "image,x1,y1,x2,y2,class\n"
RING = "20,12,100,78"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that has a.png, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(IMAGE).save("a.png")
    Path("photos").mkdir()
    for name in ("a.png", "b c.PNG", "d.png"):
        Image.fromarray(IMAGE).save(f"photos/{name}")

    def command(line, status=0):
        code = main(["cutout", *shlex.split(line)])
        printed = "".join(capsys.readouterr())
        assert code == status, printed
        return printed

    return command


def pixels(path):
    with Image.open(path) as image:
        return np.array(image)


def write(path, text):
    Path(path).write_text(text, encoding="utf-8")


def test_every_output(run):
    printed = run(f"{ONE} --method dual --out o/t.png --mask m.png --overlay v.png --plot p.png")
    assert "proven optimal" in printed
    mask, transparent = pixels("m.png"), pixels("o/t.png")
    assert error(mask == 255, TRUTH) < 0.01
    assert np.array_equal(transparent, np.dstack([IMAGE, mask]) * (mask > 0)[..., None])
    assert np.array_equal((pixels("v.png") == IMAGE).all(axis=2), mask > 0)
    assert pixels("p.png").std() > 0


def test_nothing_is_replaced_unasked(run):
    run("a.png --box 20,12,100,78")
    first = Path("a-cutout.png").read_bytes()
    assert "--overwrite" in run(ONE, 1)
    run(f"{ONE} --overwrite")
    assert Path("a-cutout.png").read_bytes() == first
    assert "is an input" in run(f"{ONE} --mask a.png --overwrite", 1)


def test_a_cutout_keeps_the_colour_profile(run):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(IMAGE).save("a.png", icc_profile=profile)
    run(f"{ONE} --out o.png")
    with Image.open("o.png") as cut:
        assert cut.info["icc_profile"] == profile


def test_strokes_and_boxes_on_a_turned_photo(run):
    save("photos/a.png", IMAGE, 3)
    layer = np.zeros((*TRUTH.shape, 4), np.uint8)
    layer[23:26, 45:75], layer[5:85, 4:7] = (0, 255, 0, 255), (255, 0, 0, 255)
    save("s.png", stored(layer, 3))
    write("boxes.csv", f"{HEADER}a.png,20,12,100,78,ring\n")
    for line in ("photos/a.png --strokes s.png --mask m.png", MANY):
        assert "--drawn-on upright or --drawn-on stored" in run(line, 1)
        run(f"{line} --drawn-on stored")
    assert error(pixels("m.png") > 0, TRUTH) < 0.02
    (pair,) = read_list(Path("out/train.txt"))
    assert error(pair.read(read_classes(Path("out/classes.txt")))[1], TRUTH) < 0.01


def test_a_box_on_the_stored_pixels_is_known_by_its_photos_size(run):
    save("photos/a.png", np.pad(IMAGE, ((0, 60), (0, 70), (0, 0)), "edge"), 6)
    write("boxes.csv", "file,width,height,xmin,ymin,xmax,ymax\na.png,150,190,12,90,78,170\n")
    run(MANY)
    assert error(pixels("out/labels/a.png")[:90, :120], TRUTH) < 0.01


def test_turned_deep_and_transparent_files(run):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(IMAGE)).save("turned.png", exif=exif)
    Image.fromarray(IMAGE[..., 0].astype(np.uint16) + 1024).save("deep.png")
    alpha = np.full(TRUTH.shape, 200, np.uint8)
    alpha[60:] = 0
    Image.fromarray(np.dstack([IMAGE, alpha])).save("clear.png")
    for name, truth in (("turned", TRUTH), ("deep", TRUTH), ("clear", TRUTH & (alpha > 0))):
        run(f"{name}.png --box 20 12 100 78 --mask {name}-m.png --out {name}-t.png")
        assert error(pixels(f"{name}-m.png") > 0, truth) < 0.01
    assert pixels("clear-t.png")[..., 3].max() == 200


@pytest.mark.parametrize("layer", [False, True])
def test_painted_strokes(run, layer):
    """The photo's own red is no stroke, and nor is colour left in a layer's clear pixels."""
    canvas = Image.new("RGBA", (120, 90), (255, 0, 0, 0)) if layer else Image.fromarray(IMAGE)
    pen = ImageDraw.Draw(canvas)
    pen.line((45, 24, 75, 24), (34, 177, 76), 3)
    pen.line((5, 5, 5, 85, 115, 85), (237, 28, 36), 3)
    canvas.save("s.png")
    run("a.png --strokes s.png --mask m.png")
    assert error(pixels("m.png") > 0, TRUTH) < 0.02


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.png", "say where"),
        ("a.png --box 1 2 x 4", "four numbers"),
        ("z.png --box 1 2 3 4", "doesn't exist"),
        ("photos --box 1 2 3 4", "--boxes"),
        ("a.png --strokes photos/a.png", "no strokes"),
        (f"{ONE} --out o.jpg", ".png"),
        (f"{ONE} --plot p.png", "--method dual"),
        (f"{ONE} --jobs 2", "needs --boxes"),
        ("photos --boxes photos --out out", "no XML"),
        ("photos --boxes a.png --out out", "UTF-8"),
    ],
)
def test_refusals(run, line, message):
    assert message in run(line, 1)


def test_a_guess_is_announced(run):
    Image.new("RGB", (120, 90), "grey").save("a.png")
    assert "warning: nothing stands out" in run(ONE)


def test_boxes_become_what_train_reads(run):
    image = IMAGE.copy()
    image[38:52, 30:42] = 250, 0, 250
    Image.fromarray(image).save("photos/a.png")
    rows = f'a.png,27,35,45,55,"#tag, small"\na,{RING},ring\nb c.png,{RING},Ring\nd.png,,,,,\n'
    write("boxes.csv", HEADER + rows)
    assert "train out/train.txt --classes out/classes.txt" in run(f"{MANY} --overlays")
    task = read_classes(Path("out/classes.txt"))
    assert task.classes == ("background", "#tag, small", "ring")
    first, second, empty = (pair.read(task)[1] for pair in read_list(Path("out/train.txt")))
    expected = 2 * TRUTH
    assert error(second, expected) < 0.02
    expected[38:52, 30:42] = 1
    assert error(first, expected) < 0.02
    assert not empty.any()
    assert pixels("out/overlays/b c.png").shape == IMAGE.shape


def test_bad_rows_are_listed_and_the_rest_kept(run):
    write("photos/broken.jpg", "not a photo")
    write("names.txt", "background\nring\n")
    bad = [f"gone.png,{RING},ring", "0.png,1,2,x,4,ring", "1.png,500,500,600,600,ring"]
    bad += [f"d.png,{RING},rang", f'"2.png,{RING},ring', "3.png", "4.png,0.2,0.3,0.9,1.1,ring"]
    for index in range(5):
        os.link("a.png", f"photos/{index}.png")
    good = [f"{name},{RING},ring" for name in ("broken", "a.png", *range(5))]
    write("boxes.csv", HEADER + "\n".join(bad + good))
    for _ in range(2):  # A resumed run says the same.
        run(f"{MANY} --classes names.txt", 1)
        problems = Path("out/problems.txt").read_text()
        assert all(f"line {number}: " in problems for number in range(2, 9))
        assert "broken.jpg" in problems
        assert [pair.image.name for pair in read_list(Path("out/train.txt"))] == ["a.png", "d.png"]
    assert error(pixels("out/labels/a.png"), TRUTH) < 0.01
    assert (pixels("out/labels/d.png")[TRUTH] == 255).all()


def test_a_class_file_without_a_background(run):
    write("boxes.csv", f"{HEADER}a,{RING},ring\n")
    write("names.txt", "ring\ndog\n")
    assert "Classes: background, ring, dog." in run(f"{MANY} --classes names.txt")
    assert error(pixels("out/labels/a.png"), TRUTH) < 0.01
    write("names.txt", "dog\nring\n")
    assert "an object or the background" in run(f"{MANY} --classes names.txt", 1)


def test_a_csvs_width_and_height_are_the_photos_or_the_boxs(run):
    rows = f"a,120,90,{RING}\nb c,80,66,{RING}\nd,240,180,{RING}\n"
    write("boxes.csv", "filename,width,height,xmin,ymin,xmax,ymax\n" + rows)
    assert "line 4: it is for a photo of 240x180" in run(MANY, 1)
    assert [pair.image.stem for pair in read_list(Path("out/train.txt"))] == ["a", "b c"]


def test_a_second_run_redoes_only_what_changed_and_loses_no_edit(run):
    write("boxes.csv", f"{HEADER}a,{RING},ring\nb c,{RING},ring\nd,{RING},ring\n")
    assert "3 are new" in run(MANY)
    assert "0 are new" in run(MANY)
    Image.new("L", (120, 90), 1).save("out/labels/a.png")
    write("out/classes.txt", "background\nmy ring\n")
    write("boxes.csv", f"{HEADER}a,{RING},apple\nb c,{RING},apple\nd,{RING},ring\n")
    assert "1 are new" in run(MANY)
    assert pixels("out/labels/a.png").all()
    assert pixels("out/labels/b c.png").max() == 2
    assert Path("out/classes.txt").read_text() == "background\nring\napple\n"
    assert "my ring" in Path("out/classes-edited-1.txt").read_text()
    Image.fromarray(IMAGE[::-1]).save("photos/d.png")
    assert "1 are new" in run(MANY)


def test_someone_elses_folder_is_refused(run):
    write("boxes.csv", f"{HEADER}a,{RING},ring\n")
    write("train.txt", "mine")
    assert "train.txt is not an earlier" in run("photos --boxes boxes.csv --out .", 1)
    assert Path("train.txt").read_text() == "mine"


def test_resumes_after_a_kill(run):
    for index in range(40):
        os.link("a.png", f"photos/{index}.png")
    write("boxes.csv", HEADER + "".join(f"{index},{RING},ring\n" for index in range(40)))
    with subprocess.Popen([*DENSEGCRF, "cutout", *MANY.split()], stdout=subprocess.PIPE) as process:
        while process.poll() is None and not Path("out/labels/0.png").exists():
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
        process.communicate(timeout=60)  # The pipe stays open while any worker lives.
    assert "40 are new" not in run(MANY)
    assert len({pair.labels.read_bytes() for pair in read_list(Path("out/train.txt"))}) == 1


def test_voc_annotations(run):
    def item(name, corners, more=""):
        tags = zip(("xmin", "ymin", "xmax", "ymax"), corners)
        box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
        return f"{more}<name>{name}</name><bndbox>{box}</bndbox>"

    Path("xml").mkdir()
    person = item("person", (21, 13, 100, 78), f"<part>{item('head', (1, 1, 9, 9))}</part>")
    for name, width in (("a", 120), ("d", 240)):
        size = f"<size><width>{width}</width><height>90</height></size>"
        text = f"<filename>old.jpg</filename>{size}<object>{person}</object>"
        write(f"xml/{name}.XML", f"<annotation>{text}</annotation>")
    write("xml/b c.xml", "<annotation><object>")
    assert read_annotations(Path("xml/a.XML"))[0].corners == BOX
    printed = run("photos --boxes xml --out out --task voc", 1)
    assert "b c.xml: can't read" in printed
    assert "240x90" in printed
    assert error(pixels("out/labels/a.png") == 15, TRUTH) < 0.01


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{HEADER}\n,,,,,\na b.png, 20, 12, 100, 78, ring,\n".replace("\n", "\r\n"),
        "My boxes\n\nFile name;X min;Y min;X max;Y max;Label\na b.png;20,0;12;100;78;ring\n",
        "label\timage\tx\ty\tw\th\nring\ta b.png\t20\t12\t80\t66\n",
        f",filename,width,height,class,xmin,ymin,xmax,ymax\n0,a b.png,120,90,ring,{RING}",
        f'# boxes\n{HEADER}# first\n"a b.png",{RING},"ring"\n{HEADER}',
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    (tmp_path / "b.csv").write_bytes(text.encode())
    found = read_annotations(tmp_path / "b.csv")
    assert [row[1:4] for row in found] == [(("a b.png",), "ring", BOX)]


def test_ambiguous_csv(run):
    write("boxes.csv", f"a.png,{RING},ring\n")
    assert "no header" in run(MANY, 1)
    write("boxes.csv", f'{HEADER}a.png,20,12,"1,100",78,ring\n')
    assert "line 2: is 1,100 in thousands" in run(MANY, 1)
