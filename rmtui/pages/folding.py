"""Names over several lines, since one that was cut short might pass for another."""

import re

from rich.cells import cell_len, chop_cells

from rmtui.pages.printable import single_line


def folded(text: str, width: int, longest_word: int = 0) -> list[str]:
    """At spaces, and after the signs that part the words of a name."""
    lines = [""]
    for word in re.split(r"(?<=[ _/:-])", single_line(text)):
        for part in chop_cells(word, max(width, longest_word) + 1):
            if lines[-1] and cell_len((lines[-1] + part).rstrip()) > width:
                lines.append("")
            lines[-1] += part
    return [line.strip() for line in lines]
