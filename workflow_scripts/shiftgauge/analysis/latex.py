"""Text and tables as LaTeX that needs no package."""

from tabulate import tabulate

ESCAPES = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",  # at the start of a row, \\ would take it
    "ρ": r"$\rho$",
    "τ": r"$\tau$",
    "λ": r"$\lambda$",
    "σ": r"$\sigma$",
    "²": "$^2$",
    "–": "--",
    "−": "$-$",
    "×": r"$\times$",
    "°": r"$^\circ$",
    "Δ": r"$\Delta$",
    "\n": " ",
}
# Shrinks a wide table to the line, in a document that loads graphicx.
FITTED = r"""\providecommand{\resizebox}[3]{#3}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%s}"""


def escape(text: str) -> str:
    return text.translate(str.maketrans(ESCAPES))


def table(caption: str, headings: list[str], cells: list[list[str]], label: str) -> str:
    """From text that is escaped already. A table with a label is for a paper, and set larger."""
    body = FITTED % tabulate(cells, headings, "latex_raw", disable_numparse=True) if cells else ""
    lines = [
        r"\begin{table}",
        r"\centering\small" if label else r"\centering\tiny",
        rf"\caption{{{caption}}}" + (rf"\label{{{label}}}" if label else ""),
        body,
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
