"""Class files, as people and spreadsheets save them."""

import pytest

from densegcrf.data.classes import read_classes
from densegcrf.errors import InputError
from densegcrf.tasks import OTHER, Task

NAMES = ("road", "café, small")


def read(tmp_path, text):
    (tmp_path / "classes.txt").write_bytes(text.encode())
    return read_classes(tmp_path / "classes.txt")


@pytest.mark.parametrize(
    "text",
    [
        'road, #0000FF\n"café, small", #102030\n',
        '\ufeffname,r,g,b\r\nroad,0,0,255\r\n,,,\r\n"café, small",16,32,48\r\n',
        "# colours\nroad;0 0 255;\n\ncafé, small;16 32 48;",
        "0 0 255\troad\n16 32 48\t\tcafé, small\n",
        'road, "(0, 0, 255)"\n"café, small", "(16, 32, 48)"\n',
        '#0000FF, road\n#102030,"café, small"\n',
        'Class names\n#a comment\nroad, #0000FF\n#102030, "café, small"\n',
        "road;0,0,255\ncafé, small;16,32,48\n",
    ],
)
def test_colours(tmp_path, text):
    assert read(tmp_path, text) == Task(NAMES, coding="colours", codes=((255, 0), (0x102030, 1)))


@pytest.mark.parametrize("title", ["class_name", "Labels:", "__ignore__"])
def test_a_title_or_placeholder_is_no_class(tmp_path, title):
    assert read(tmp_path, f"{title}\n_background_\ncat\n").classes == ("_background_", "cat")


def test_camvids_colours(tmp_path):
    task = read(tmp_path, "0 0 0 Void\n128 0 0 Building\n0 0 9 Traffic light\n")
    assert task.classes == ("Building", "Traffic light")
    assert dict(task.codes) == {0: 255, 0x800000: 0, 9: 1}


def test_names_alone_and_ids_that_are_merged_or_ignored(tmp_path):
    assert read(tmp_path, 'road\n"café, small"\n') == Task(NAMES)
    task = read(tmp_path, "ignore, 0\nroad, 7\ncar, 26\nroad, 9\nIgnore, *\n")
    assert task.classes == ("road", "car")
    assert dict(task.codes) == {0: 255, 7: 0, 26: 1, 9: 0, OTHER: 255}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("road\n", "2 to 255 classes"),
        ("name\nroad\ncar\n", "a title"),
        ("Klasse\nbg\ncat\n", "a title"),
        ("road, #000001\ncar, #000002\n#0f0, dog\n", "line 3: can't read"),
        ("road, 1\ncar, 2\n#facade, 3\n", "line 3: is #facade a colour, or a comment"),
        ("road\ncar\nroad\n", "line 3"),
        ("1 road\n2 car\n", "part of the name, or its code"),
        ("road 7\ncar 26\n", "part of the name, or its code"),
        ("road, 7\ncar\n", "line 2 has another form"),
        ("road, 7\ncar, #000000\n", "line 2 has another form"),
        ("road, 7\ncar, 7\n", "line 2: an earlier line"),
        ("name,b,g,r\nroad,0,0,9\ncar,0,0,0\n", "red, green, blue"),
        ("road, 0, 0, 256\ncar, 0, 0, 0\n", "line 1: can't read"),
    ],
)
def test_what_could_shift_a_label_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)
