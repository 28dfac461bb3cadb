"""Text and numbers as LaTeX sets them."""

import re
from collections.abc import Iterable

_NAMES = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
    "`": "textasciigrave",
    "'": "textquotesingle",
}
_GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho
varsigma sigma tau upsilon phi chi psi omega"""
_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
_SIGNS = "leq geq neq approx infty in surd sum partial nabla"
# pdfLaTeX knows these only in formulas. It has no command for an omicron.
_IN_FORMULAS = {
    **{chr(0x3B1 + place): name for place, name in enumerate(_GREEK.split()) if name != "-"},
    **dict(zip("ΓΔΘΛΞΠΣΦΨΩ", _CAPITALS.split(), strict=True)),
    **dict(zip("≤≥≠≈∞∈√∑∂∇", _SIGNS.split(), strict=True)),
}
BEYOND_LATIN = r"[^\x00-\u017f\u2013-\u2026€←→]"


def needs(cells: Iterable[str]) -> str:
    """The comment above a table."""
    others = "".join(dict.fromkeys(re.findall(BEYOND_LATIN, "".join(cells))))
    engine = f", and XeLaTeX or LuaLaTeX with a font that has {others}" if others else ""
    return f"% Needs \\usepackage{{booktabs}}{engine}\n"


def text(typed: str) -> str:
    def escaped(found: re.Match[str]) -> str:
        mark = found[0]
        if mark in _NAMES:
            return f"\\{_NAMES[mark]}{{}}"
        if mark == '"':  # Only the typewriter font is sure to have a straight one.
            return "\\texttt{\\char34}"
        if mark in "[]*":  # At the start of a row, these would belong to the last row's `\\`.
            return f"{{{mark}}}"
        return f"{mark}{{}}" if mark in "-," else f"\\{mark}"

    # Two hyphens or commas in a row would become one other sign.
    marks = r"""[\\~^<>|`'"\[\]*{}$&#_%]|-(?=-)|,(?=,)"""
    line = re.sub(marks, escaped, " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", typed).split()))
    return "".join(f"$\\{_IN_FORMULAS[sign]}$" if sign in _IN_FORMULAS else sign for sign in line)


def number(text: str) -> str:
    if not re.search(r"\d", text):
        return text
    text = re.sub(r"e\+?(-?)0*(\d+)$", r" \\times 10^{\1\2}", text).replace("±", "\\pm")
    return "$" + text.replace(" [", "\\ [").removeprefix("1 \\times ") + "$"
