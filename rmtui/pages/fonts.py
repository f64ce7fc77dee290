"""Finds this machine's fonts for the characters that matplotlib's own lacks."""

from contextlib import suppress

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

_USUAL = "DejaVu Sans"


def _lacking(family: str, signs: set[str]) -> set[str]:
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # damaged, or made of bitmaps
        return signs
    # Only outlines in this table can be embedded as TrueType, and only such fonts state this.
    profile = font.get_sfnt_table("maxp")
    is_true_type = profile is not None and profile["maxPoints"] > 0
    return {sign for sign in signs if not (is_true_type and font.get_char_index(ord(sign)))}


def _families() -> list[str]:
    known = font_manager.fontManager
    # matplotlib lists the fonts only once, and would miss one that was installed for this.
    for path in sorted(set(font_manager.findSystemFonts()) - {f.fname for f in known.ttflist}):
        with suppress(OSError, RuntimeError, ValueError):
            known.addfont(path)
    upright = {f.name for f in known.ttflist if (f.style, f.weight) == ("normal", 400)}
    # "Last Resort" draws a box for every character.
    return sorted(name for name in upright if "lastresort" not in name.replace(" ", "").lower())


def fonts_for(text: str) -> tuple[list[str], set[str]]:
    """The families to try in turn, and the characters that none of them has."""
    families, lacking = [_USUAL], _lacking(_USUAL, set(text))
    for family in _families() if lacking else ():
        if lacking and (left := _lacking(family, lacking)) != lacking:
            families.append(family)
            lacking = left
    return families, lacking
