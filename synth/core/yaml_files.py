"""Parses YAML within limits on depth and size, so that no file overflows the stack or exhausts memory."""

from collections.abc import Callable
from itertools import chain, islice
from typing import Any

import yaml

_MAX_DEPTH = 64
_MAX_NODES = 1_000_000  # counting an alias at its expanded size
_TOO_DEEP = f"the YAML nests too deeply: the limit is {_MAX_DEPTH} levels"


def load_yaml(content: bytes, loader_type: Callable[[bytes], Any] = yaml.SafeLoader) -> Any:
    """Return the value of a YAML document, or raise `yaml.YAMLError`."""
    loader = loader_type(content)
    node = compose_document(loader)
    try:
        return node and loader.construct_document(node)
    except ValueError as error:  # such as a date that does not exist
        raise yaml.YAMLError(str(error)) from error


def compose_document(loader: Any) -> yaml.Node | None:
    """Return the root node of `loader`'s document. Raise `yaml.MarkedYAMLError` if it exceeds a limit."""
    try:
        root: yaml.Node | None = loader.get_single_node()
    except RecursionError:
        raise yaml.MarkedYAMLError(problem=_TOO_DEEP) from None
    # Aliases can nest without bound, or form a cycle, in a document that the parser finds shallow.
    nodes = [root]
    remaining_count = _MAX_NODES
    for _ in range(_MAX_DEPTH):
        children = (
            chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            for node in nodes
            if isinstance(node, yaml.CollectionNode)
        )
        nodes = list(islice(chain.from_iterable(children), remaining_count))
        remaining_count -= len(nodes)
        if not nodes:
            return root
        if not remaining_count:
            raise yaml.MarkedYAMLError(problem=f"the YAML expands to {_MAX_NODES:,} values or more")
    raise yaml.MarkedYAMLError(problem=_TOO_DEEP)
