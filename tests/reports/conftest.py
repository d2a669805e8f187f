import os
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from emofeat.data_manifests import Clip
from tests.support import extraction, recordings
from tests.support.made_up_tasks import CLASSES, MODALITIES, clips_of, two_bits
from tests.support.stores import make_store

HOSTILE = (
    "<script>alert(1)</script>",
    "=1+1",
    '"><img src=x onerror=alert(1)>',
    "</title>&amp;{{7*7}}",
)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="package")
def tab(browser):
    """One tab for all tests, with all that went wrong in it since a page was last opened."""
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append("a dialog"), dialog.dismiss()))
    page.on("request", lambda request: request.url[:5] == "data:" or trouble.append(request.url))
    return page, trouble


@pytest.fixture
def look(tab):
    """Opens a page, and checks what holds for every page."""
    page, trouble = tab

    def look(path):
        trouble.clear()
        page.goto(path.as_uri())
        papers = set()
        for scheme, width in (("dark", 360), ("light", 1100)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            papers.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(papers) == 2
        assert page.locator("script, [onerror], img:not([src^='data:'])").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert not {"nan", "inf", "None"} & set(page.inner_text("body").split())
        assert trouble == [path.as_uri()]
        return page

    return look


def cells(page, within):
    """The text of each table row's cells, without those that are blank."""
    rows = page.locator(f"{within} tbody tr").all_inner_texts()
    return [[cell.strip() for cell in row.split("\t") if cell.strip()] for row in rows]


@pytest.fixture(scope="package")
def hostile(tmp_path_factory):
    """Labels, speakers, ids, a column and a feature all have names that a page must not obey."""
    labels = dict(zip(CLASSES, HOSTILE, strict=True))
    clips = [
        replace(
            clip,
            id=f"<b>{clip.id}",
            label=labels[clip.label],
            speaker=f"<i>{clip.speaker}",
            extra={"<u>sex": f"@{clip.extra['sex']}"},
        )
        for clip in clips_of(speakers=4, each=12)
    ]
    clips[0] = replace(clips[0], label=HOSTILE[1], text=HOSTILE[0])  # labelled wrongly
    features = two_bits(clips)
    features["<s>voice"] = features.pop("voice")
    modalities = MODALITIES | {"<s>voice": "audio"}
    return make_store(
        tmp_path_factory.mktemp("hostile"), clips, features, modalities, dataset="<q>set"
    )


@pytest.fixture(scope="package")
def filmed(tmp_path_factory):
    """Extracted recordings. In `gap` the face is away from 0.4 to 0.8 s. No track is named."""
    folder = tmp_path_factory.mktemp("filmed")
    frames, blank, voice = recordings.talking(30), recordings.picture(), recordings.voice(1.2)
    files = {
        "gap": recordings.write(
            folder / "gap.mp4", frames[:10] + [blank] * 10 + frames[20:], voice
        ),
        "quiet": recordings.write(folder / "quiet.mp4", frames[:8], voice[:5000] / 100),
        "mute": recordings.write(folder / "mute.mp4", frames[:6]),
        "nobody": recordings.write(folder / "nobody.mp4", [blank] * 6, voice[:4000]),
        "sound": recordings.write(folder / "sound.wav", sound=voice * 2),
    }
    (folder / "broken.mp4").write_bytes(b"not a recording")
    clips = [Clip(id, str(path)) for id, path in {**files, "broken": folder / "broken.mp4"}.items()]
    crops = {"size": 64, "select": {"count": 6}, "faces": {"every_frame": True}}
    features = {"crops": crops, "logmel": None, "prosody": None}
    extraction.run(clips, folder / "store", features)
    return folder / "store"
