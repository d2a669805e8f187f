"""The error that users are meant to read."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Nothing could be done with what was given. The message names the cause and the next step."""


class NoClipsError(InputError):
    """The sources exist, and hold no clip. To a scheduled run that is no fault."""


def suggest(given: str, choices: Iterable[str]) -> str:
    """A sentence that points from a mistaken name to the nearest valid one, or lists them all."""
    names = sorted(choices)
    if nearest := get_close_matches(given.lower(), names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    shown = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return f"Choose from: {shown}." if names else "There are none."


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    listed = [str(item) for item in items]
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def without_password(address: object) -> str:
    """A URL as a message may show it. A Path has made one slash of the two."""
    return re.sub(r"(:/+[^:/@]*:).*@", r"\1***@", str(address))
