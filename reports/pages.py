"""Rendering a template to a page, without overwriting other files."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..data_manifests import InputError, atomic_write, counted, expanded
from ..models.results.titles import is_error, is_percentage, number, title
from .layouts import describe, layout_of
from .plots import GREY, PALETTE

SIGNATURE = b'<meta name="generator" content="emofeat">'


@cache
def templates() -> Environment:
    made = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters.update(score_title=title, number=number, counted=counted)
    made.tests.update(error=is_error, percentage=is_percentage)
    made.globals.update(palette=PALETTE, grey=GREY, layout_of=layout_of, describe=describe)  # pyright: ignore[reportCallIssue, reportArgumentType]
    return made


def check_page(path: str | Path) -> Path:
    """Refuse a path that holds another file or cannot be written, before any work."""
    path = expanded(path)
    if path.is_file():
        with path.open("rb") as file:
            if (head := file.read(512)) and SIGNATURE not in head:
                raise InputError(
                    f"{path} exists and is not a page that emofeat wrote. Name another file."
                )
    elif path.exists():
        raise InputError(f"{path} is not a file. Name one for the page, such as page.html.")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{path} cannot be written in {folder}. Name another place.")
    return path


def write_page(path: str | Path, template: str, **content: Any) -> Path:
    path = check_page(path)
    text = templates().get_template(template).render(content)
    with atomic_write(path.resolve()) as temporary:
        # An id made from a file's name need not be UTF-8.
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
    return path
