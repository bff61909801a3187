"""Users' text on its way to a terminal or a report."""

import unicodedata


def printable(text: str) -> str:
    """On one line, with control characters written as Python writes them."""
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character)[0] == "C" else character
        for character in " ".join(text.split())
    )
