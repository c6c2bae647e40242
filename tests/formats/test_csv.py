"""Test the CSV reader."""

import pytest

from synth.core.errors import DataError
from synth.formats import read_dataset
from tests.formats.files import (
    BOX,
    encode_noise_image,
    get_splits,
    list_errors,
    list_finding_kinds,
    list_objects,
    write_and_read,
    write_files,
)

HEADER = "filename,class,xmin,ymin,xmax,ymax\n"
ROW = "a.jpg,cat,10,15,40,35\n"


def read_csv(tmp_path, text, *other_files):
    return write_and_read(tmp_path, "images/a.jpg", {"boxes.csv": text}, *other_files)


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\nimages/a.jpg,100,50,cat,10,15,40,35",
        "X2,Y2,Label,Image,X1,Y1\r\n40,35,cat,a.jpg,10,15\r\n",
        "\ufeffFile Name;Class;x_min;y_min;x_max;y_max\nimages\\a.jpg;cat;10,0;15,00;40;35\n",
        "sep=;\nMy boxes;;\n\n" + (HEADER + ROW).replace(",", ";") + ";;;;;\n\n",
        (HEADER + ROW).replace(",", "\t"),
        (HEADER + ROW).replace(",", " , ").replace("\n", "\r"),
        f',{HEADER.strip()},note\n0,{ROW.strip()},"two\nlines"',
        HEADER + HEADER + '"a.jpg","cat","10,0","15","40","35",,\n',
        "C:\\old\\a.jpg,10,15,40,35,cat\n",
        ROW,
        "image_id,label,x,y,width,height\na,cat,10,15,30,20",
        "image,label,x_center,y_center,w,h\na.jpg,cat,0.25,0.5,0.3,0.4",
        "name,label,x0,y0,x1,y1\na.jpg,cat,10,15,40,35",
    ],
)
def test_syntax_variants_parse_to_the_same_box(tmp_path, text):
    dataset = read_csv(tmp_path, text)
    assert list_objects(dataset) == [("images/a.jpg", "cat", BOX)]
    assert list_finding_kinds(dataset) == list_finding_kinds(dataset, "note")


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("a.jpg,cat,10,15,40", "`ymax` is missing"),
        ("a.jpg,cat,10,n/a,40,35", "`ymin` is 'n/a'"),
        ('a.jpg,cat,10,15,"1,040",35', "thousands"),
        ("a.jpg,cat,10,5,15,5,40,35", "8 cells"),
        ("a.jpg,,10,15,40,35", "`class` is empty"),
        (",cat,10,15,40,35", "`filename` is empty"),
    ],
)
def test_an_invalid_row_is_reported_and_the_rest_are_read(tmp_path, row, expected_message):
    dataset = read_csv(tmp_path, f"{HEADER}{ROW}\n{row}\n")
    assert [error[1:] for error in list_errors(dataset)] == [("boxes.csv", 4)]
    assert expected_message in dataset.findings[0].message
    assert list_objects(dataset) == [("images/a.jpg", "cat", BOX)]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ((HEADER + ROW.replace("cat", "é")).encode("cp1252"), "--encoding"),
        (HEADER.replace("class", "animal") + ROW, "'animal'"),
        (HEADER.replace("ymax", "ymx") + ROW, "no header"),
        (HEADER[9:] + ROW[6:], "boxes.csv: CSV needs the columns filename"),
        (f"{HEADER.strip()},class\n{ROW.strip()},dog", "two columns"),
        (HEADER + ROW.replace("cat", '"cat') + ROW, "quote left open"),
        ("a.jpg,3,1,15,40,35\na.jpg,30,10,15,20,35", "which column is the class"),
        ("image,label,x,y,w,h\na.jpg,cat,80,25,40,20", "corner or its centre"),
    ],
)
def test_unreadable_files_report_the_cause(tmp_path, text, expected_message):
    with pytest.raises(DataError, match=expected_message):
        read_csv(tmp_path, text)


@pytest.mark.parametrize(
    ("ids", "names", "expected"),
    [
        ("10 2", {}, ["10", "2"]),
        ("0 1", {"classes.txt": "cat\ndog\nowl"}, ["cat", "dog"]),
        ("1 3", {"classes.txt": "cat\ndog\nowl"}, ["cat", "owl"]),
        (
            "1 2",
            {"map.pbtxt": "item {\n id: 1\n name: 'cat'\n}\nitem {\n name: 'dog'\n id: 2\n}"},
            ["cat", "dog"],
        ),
    ],
)
def test_numeric_classes_map_to_declared_names(tmp_path, ids, names, expected):
    dataset = read_csv(tmp_path, HEADER + "".join(ROW.replace("cat", cls) for cls in ids.split()), names)
    assert ([name for _, name, _ in list_objects(dataset)], list_errors(dataset)) == (expected, [])


@pytest.mark.parametrize(
    ("delimiter", "cells", "xmax"),
    [
        (";", "10,5;15;1.040;35", 1040),
        (";", "10;15;1.040,5;35", 1040.5),
        (";", "10;15;1\xa0040;35", 1040),
        (";", "10.5;15;40.125;35", 40.125),
        (";", "10,5;15;40,125;35", 40.125),
        (";", "10;15;1.040;35", None),
        (",", '10.5,15,"1,040",35', 1040),
        (",", "10,15,40.125,35", 40.125),
    ],
)
def test_thousands_and_decimal_separators_are_inferred(tmp_path, delimiter, cells, xmax):
    dataset = read_csv(tmp_path, f"{HEADER}a.jpg,cat,".replace(",", delimiter) + cells)
    assert dataset.objects.box[:, 2].tolist() == ([xmax] if xmax else [])
    assert list_finding_kinds(dataset) == ([] if xmax else ["not-a-number"])


def test_image_size_accepts_thousands_separators(tmp_path):
    text = f'width,height,{HEADER}"1,200",1.100,{ROW}'
    assert (
        list_finding_kinds(
            write_and_read(tmp_path, {"a.jpg": encode_noise_image((1200, 1100)), "boxes.csv": text})
        )
        == []
    )


def test_names_equal_after_normalization_are_merged(tmp_path):
    names = ["café noir", "cafe\u0301\xa0noir", "B", "b"]
    dataset = read_csv(tmp_path, HEADER + "".join(ROW.replace("cat", name) for name in names))
    assert dataset.count_objects().tolist() == [1, 1, 2]
    assert list_finding_kinds(dataset) == ["class-names-alike", "category-merged"]


def test_ambiguous_class_id_base_is_reported(tmp_path):
    dataset = read_csv(tmp_path, HEADER + ROW.replace("cat", "1"), {"classes.txt": "cat\ndog"})
    assert "from 0 or from 1" in dataset.findings[0].message


def test_splits_come_from_file_names_and_backgrounds_are_kept(tmp_path):
    files = {"train_labels.csv": HEADER + ROW + "b.jpg,,,,,\n", "test_labels.csv": HEADER + "c" + ROW[1:]}
    write_files(tmp_path, "a.jpg", "b.jpg", "c.jpg", "d.jpg", files)
    assert get_splits(read_dataset(tmp_path)) == {
        "a.jpg": "train",
        "b.jpg": "train",
        "c.jpg": "test",
        "d.jpg": None,
    }
    assert list(get_splits(read_dataset(tmp_path / "train_labels.csv"))) == ["a.jpg", "b.jpg", "d.jpg"]


def test_split_column_assigns_splits(tmp_path):
    dataset = read_csv(tmp_path, f"set,{HEADER}Valid,{ROW}TRAIN,b{ROW[1:]}", "images/b.jpg")
    assert list(get_splits(dataset).values()) == ["val", "train"]


def test_an_invalid_file_beside_a_valid_one_is_an_error(tmp_path):
    files = {"train.csv": "a,b,c,d,e,f\nb" + ROW[1:], "val.csv": HEADER + ROW}
    assert list_errors(write_and_read(tmp_path, "a.jpg", "b.jpg", files)) == [
        ("file-unreadable", "train.csv", 1)
    ]
