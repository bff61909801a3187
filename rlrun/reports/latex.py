"""A report as a LaTeX document, whose tables and figures can be copied into a paper."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from rlrun.reports.table import Table

_OPENING = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{array,graphicx,longtable}
\IfFileExists{booktabs.sty}{\usepackage{booktabs}}{\let\toprule\hline\let\midrule\hline\let\bottomrule\hline}
\setlength{\LTcapwidth}{\linewidth}
\begin{document}"""
_SPECIAL = {
    **{character: f"\\{character}" for character in "&%#_{}"},
    **{character: f"{character}{{}}" for character in "-`'"},  # which form ligatures
    **{character: character for character in "ßæÆœŒøØłŁ"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "$": r"{\char36}",
    '"': r"\texttt{\char34}",
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030a\u030b\u030c\u0327", "`'^~=\"rHvc", strict=True)
)
_LONGEST_UNWRAPPED = 30  # characters in a column of text
_LINES_IN_A_FLOAT = 40


def write_latex(
    tables: Sequence[Table], title: str, figures: Mapping[Path, str], path: Path
) -> None:
    """`figures` are PDF files beside it, with their captions."""
    parts = [_OPENING, rf"\section*{{{escape(title)}}}"]
    for figure, caption in figures.items():
        size = r"width=\linewidth,height=0.8\textheight,keepaspectratio"
        graphic = rf"\includegraphics[{size}]{{{figure.name}}}"
        parts.append(_float("figure", [graphic, rf"\caption{{{escape(caption)}}}"]))
    parts += map(_table, tables)
    path.write_text("\n\n".join([*parts, "\\end{document}\n"]), encoding="utf-8")


def escape(text: str) -> str:
    """What pdfLaTeX has no letter for is shown as its code point."""
    return "".join(map(_escape_character, unicodedata.normalize("NFC", text)))


def _escape_character(character: str) -> str:
    if character in _SPECIAL:
        return _SPECIAL[character]
    if character.isascii() and character.isprintable():
        return character
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    greek = re.fullmatch(r"GREEK SMALL LETTER (\w+)", unicodedata.name(character, ""))
    if greek and "\u03b1" <= character <= "\u03c9" and greek[1] != "OMICRON":
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    return f"[U+{ord(character):04X}]"


def _table(table: Table) -> str:
    columns = "".join(_column(table, index) for index in range(len(table.headings)))
    heading = [r"\toprule", _line(table.headings, len(table.headings)), r"\midrule"]
    body = [*(_line(line, table.text_columns) for line in table.lines), r"\bottomrule"]
    caption = rf"\caption{{{escape(table.caption)}}}"
    if len(table.lines) <= _LINES_IN_A_FLOAT and "p" not in columns:
        tabular = [rf"\begin{{tabular}}{{{columns}}}", *heading, *body, r"\end{tabular}"]
        return _float("table", [r"\small", caption, r"\smallskip", *tabular])
    opening = [rf"{{\small\begin{{longtable}}{{{columns}}}", rf"{caption}\\", *heading]
    return "\n".join(
        [*opening, r"\endfirsthead", *heading, r"\endhead", *body, r"\end{longtable}}"]
    )


def _column(table: Table, index: int) -> str:
    if index >= table.text_columns:
        return "r"
    if max(len(line[index]) for line in table.lines) <= _LONGEST_UNWRAPPED:
        return "l"
    return rf">{{\raggedright\arraybackslash}}p{{{0.46 / table.text_columns:g}\linewidth}}"


def _line(cells: Sequence[str], text_columns: int) -> str:
    texts = [_breakable(cell) for cell in cells[:text_columns]]
    numbers = [re.sub(r"-\{\}(?=\d)", "$-$", escape(cell)) for cell in cells[text_columns:]]
    line = " & ".join([*texts, *numbers])
    return (
        f"{'{}' if line[:1] in '[*(' else ''}{line} \\\\"  # or it is an argument of the line above
    )


def _breakable(text: str) -> str:
    """A long word, such as a path, may break anywhere."""
    return " ".join(
        r"\allowbreak{}".join(map(escape, word)) if len(word) > _LONGEST_UNWRAPPED else escape(word)
        for word in unicodedata.normalize("NFC", text).split(" ")
    )


def _float(kind: str, lines: list[str]) -> str:
    return "\n".join([rf"\begin{{{kind}}}[htbp]", r"\centering", *lines, rf"\end{{{kind}}}"])
