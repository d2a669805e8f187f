"""The error that users are meant to read."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any


class InputError(Exception):
    """Nothing could be done with what was given. The message names the cause and the next step."""


class NoClipsError(InputError):
    """The sources exist, but hold no clip. A scheduled run does not count that as a failure."""


@contextmanager
def damage_refused(fault: str, next_step: str, errors: Any = Exception) -> Iterator[None]:
    """Turn `errors` into an InputError. By default all types are, since a parser may raise any."""
    try:
        yield
    except InputError:
        raise
    except errors as error:
        raise InputError(f"{fault} ({error}). {next_step}") from error


def suggest(given: str, choices: Iterable[str]) -> str:
    """Write a sentence that suggests the nearest valid name, or else lists the valid names."""
    names = sorted(choices)
    if nearest := get_close_matches(given.lower(), names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    shown = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return f"Choose from: {shown}." if names else "There are none."


def check_among(given: object, choices: Collection[str], lacking: str) -> None:
    """Refuse a name that is not a choice. `lacking` starts the message: "There is no format"."""
    if given not in choices:
        raise InputError(f"{lacking} '{given}'. {suggest(str(given), choices)}")


def some(items: Iterable[object], most: int = 5) -> str:
    """List the first few items, and say how many more there are."""
    listed = [str(item) for item in items]
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def without_password(address: object) -> str:
    """Hide the password in a URL, also where `Path` has turned its `://` into `:/`."""
    return re.sub(r"(:/+[^:/@]*:).*@", r"\1***@", str(address))
