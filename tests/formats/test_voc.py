"""Test the Pascal VOC reader."""

import pytest

from tests.formats.files import BOX, list_errors, list_finding_kinds, list_objects, make_voc, write_and_read

PART = make_voc("head", [1, 1, 2, 2]).split("\n")[1].replace("object", "part")


@pytest.mark.parametrize(
    "content",
    [
        make_voc(" é\n", ["10.0", " 15 ", "40,0", "3.5e1"]),
        make_voc("é", inner=PART + "<difficult>1</difficult>"),
        make_voc("é", head="<filename>other.jpg</filename>"),
        make_voc("é").replace("<annotation>", '<annotation xmlns="urn:voc" verified="yes">'),
        make_voc("é").replace("\n", "\r\n").encode("utf-8-sig"),
        make_voc("é").encode("utf-16"),
        ('<?xml version="1.0" encoding="windows-1252"?>' + make_voc("é")).encode("cp1252"),
    ],
)
def test_syntax_variants_parse_to_the_same_box(tmp_path, content):
    dataset = write_and_read(tmp_path, "a.jpg", "other.jpg", {"a.xml": content})
    assert (list_objects(dataset), list_finding_kinds(dataset)) == ([("a.jpg", "é", BOX)], [])


@pytest.mark.parametrize("side", [0, 640, ""])
def test_the_size_comes_from_the_image(tmp_path, side):
    head = f"<size><width>{side}</width><height>{side}</height></size>"
    dataset = write_and_read(tmp_path, "a.jpg", {"a.xml": make_voc(head=head)})
    assert (dataset.images.size.tolist(), list_objects(dataset)[0][2]) == ([[100, 50]], BOX)
    assert list_finding_kinds(dataset, "repair") == ["wrong-image-size"]


def test_filename_element_resolves_unpaired_and_ambiguous_files(tmp_path):
    files = {
        "a.xml": make_voc(head="<filename>a.png</filename>"),
        "7.xml": make_voc(head="<filename>b.jpg</filename>"),
    }
    dataset = write_and_read(tmp_path, "a.jpg", "a.png", "b.jpg", files)
    assert ([path for path, *_ in list_objects(dataset)], list_finding_kinds(dataset)) == (
        ["a.png", "b.jpg"],
        [],
    )


def test_polygon_elements_are_read_as_segments(tmp_path):
    outline = "<polygon><x1>0</x1><y1>0</y1><x2>10</x2><y2>0</y2><x3>0</x3><y3>10</y3></polygon>"
    dataset = write_and_read(tmp_path, "a.jpg", {"a.xml": make_voc(inner=outline)})
    assert (dataset.task, dataset.objects.polygon[0].area) == ("segment", 50)


@pytest.mark.parametrize(
    ("content", "line", "expected_message"),
    [
        (make_voc(box=[1, "", 3, 4]), 2, "<ymin> is missing"),
        (make_voc(box=[1, 2, "1,234", 4]), 2, "thousands"),
        (make_voc(""), 2, "no <name>"),
        (make_voc("salt & pepper"), 2, "not valid XML"),
        (make_voc("é").encode("cp1252"), 2, "UTF-8"),
        ('<!DOCTYPE a [<!ENTITY b "bb">]>' + make_voc("&b;"), 0, "entities"),
        (('<!DOCTYPE a [<!ENTITY b "bb">]>' + make_voc("&b;")).encode("utf-16"), 0, "entities"),
    ],
)
def test_invalid_files_are_reported_with_line_and_cause(tmp_path, content, line, expected_message):
    dataset = write_and_read(tmp_path, "a.jpg", "b.jpg", {"a.xml": content, "b.xml": make_voc()})
    assert [error[1:] for error in list_errors(dataset)] == [("a.xml", line)]
    assert expected_message in dataset.findings[0].message
    assert list_objects(dataset) == [("b.jpg", "cat", BOX)]
