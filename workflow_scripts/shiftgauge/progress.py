"""Progress and time left, as plain lines that stay readable when jobs share a terminal or a log."""

from tqdm import tqdm


def progress(what: str, total: float) -> tqdm:
    layout = "{desc}: {percentage:3.0f}% after {elapsed}, {remaining} left\n"
    return tqdm(desc=what, total=total, bar_format=layout, delay=15, mininterval=15, smoothing=0)
