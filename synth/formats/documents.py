"""Parse the JSON and XML documents of label files, and convert parser errors to `FileReadError`."""

from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import orjson

from synth.core import limits
from synth.formats.discovery.tree import FileReadError
from synth.formats.reading import ReadContext


def read_json(context: ReadContext, file: str) -> Any:
    """Return the content of a JSON file, which is relative to the dataset root, or raise `FileReadError`."""
    return parse_json(context.read_text(context.get_absolute_path(file), limits.MAX_LABEL_BYTES))


def parse_json(text: str, first_line: int = 1) -> Any:
    """Parse JSON `text` that starts on line `first_line` of its file, or raise `FileReadError`."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        message = f"not valid JSON: {error.msg} at column {error.colno}"
        raise FileReadError(message, first_line + error.lineno - 1) from error


def read_xml(context: ReadContext, file: str) -> Element:
    """Return the root of an XML file, which states its own encoding unless the user named one."""
    return parse_xml(context.read_document(context.get_absolute_path(file), limits.MAX_LABEL_BYTES))


def parse_xml(content: bytes | str) -> Element:
    """Return the root of an XML document, with the namespaces removed from its tags.

    Raise `FileReadError` if it is invalid, declares entities or has an unsupported encoding.
    """
    try:
        # Entities require a DOCTYPE, which UTF-16 could hide. Without one, the much faster parser is safe.
        if isinstance(content, str) or b"<!DOCTYPE" in content or b"\0" in content:
            from defusedxml.ElementTree import fromstring

            root: Element = fromstring(content)
        else:
            root = ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        message = f"not valid XML in the encoding that it states (UTF-8 if none; see --encoding): {error}"
        raise FileReadError(message, error.position[0]) from error
    except (ValueError, LookupError) as error:
        if type(error).__module__.startswith("defusedxml"):
            raise FileReadError("the XML declares entities, which synth refuses to expand") from error
        raise FileReadError("the XML's encoding is not supported; name it with --encoding") from error
    if root.tag.startswith("{"):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    return root
