"""Escapes class and file names, so that they can't start a terminal line or an escape sequence."""

import re

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


def escape_control_characters(text: str) -> str:
    r"""Return `text` on one line, with control characters other than tab as backslash escapes.

    >>> print(escape_control_characters("cat\n\x1b[2J"))
    cat\n\x1b[2J
    """
    return text if text.isprintable() else _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)
