"""The two kinds of expected failure."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The message names the cause and the fix, and is shown without a traceback."""


class Missing(Exception):
    """A measure has no value here; the message is the reason. Raise it, or return it as a value."""


def unknown(what: str, name: str, valid: Iterable[str]) -> UserError:
    """The error for a name that does not exist, with the nearest one that does."""
    folded = {each.casefold(): each for each in valid}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0)
    hint = f" Did you mean '{folded[nearest[0]]}'?" if nearest else ""
    return UserError(f"Unknown {what} '{name}'.{hint}")
