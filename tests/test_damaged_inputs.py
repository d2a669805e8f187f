"""Each parser reads a damaged file or refuses it with a message. No other error escapes."""

import io
import json
import random
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from emofeat.data_manifests import InputError, read_corpus, read_frame_labels, read_manifest
from emofeat.data_manifests.feature_files import read_feature_files
from emofeat.features.networks.weights import on_hand
from emofeat.features.recipes.reading import load_recipe
from emofeat.models.tasks import TASKS, LabelCells, infer_kind
from emofeat.pipeline import Store
from emofeat.pipeline.yaml_settings import load_yaml

PIECES = [
    *(bytes([byte]) for byte in b"\"',;:\n\t[]{}()-.0\\\0\xff&*?"),
    *(
        b"9" * 400,
        b"9" * 5000,
        b"1e999",
        b"-1",
        b"NaN",
        b"null",
        b"true",
        b"[]",
        b"{}",
        b"[" * 2000,
    ),
    *(b"!!int ", b"!!bool ", b"!!map ", b"!!set ", b"!!timestamp ", b"~x/", b"\\ud800", b"\\u0000"),
]
CLIPS = pd.DataFrame(
    {"id": ["a", "b"], "path": ["a.wav", "b.wav"], "start": [0.5, 2], "x": [1, 2], "channel": 0}
)
RATED = {"actor": "Ann", "frames": {f"0000{n}": {"valence": n, "arousal": -2} for n in range(2)}}


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def damaged(original, count):
    """Copies in which a word or a byte is replaced, something is inserted, or the end is lost."""
    chance = random.Random(0)
    words = [word.span() for word in re.finditer(rb"[\w.]+", original)]
    for _ in range(count):
        at = chance.randrange(len(original))
        spans = [chance.choice(words), (at, at + 1), (at, at), (at, len(original))]
        ((first, last),) = chance.choices(spans, [4, 4, 2, 1])
        piece = chance.randbytes(1) if chance.random() < 0.4 else chance.choice(PIECES)
        yield original[:first] + piece + original[last:]


def imported(path):
    return [read() for read in read_feature_files(path).values()]


def imported_folder(path):
    return imported(path.parent)


def afew_va(path):
    (path.parent / "00000.png").touch()
    return read_corpus("afew-va", path.parent.parent), read_frame_labels(path)


def targets(path):
    rows = [[line] for line in path.read_text(errors="replace").split("\n")]
    cells = LabelCells("label", ("label",), np.array(rows))
    return TASKS[infer_kind(cells)].of(cells, {}).read(cells)


PARSERS = [
    ("m.csv", read_manifest, b'path;start;end;speaker;x\na.wav;0:01;00:01:02,5;01;"1,310"\n'),
    ("m.jsonl", read_manifest, CLIPS.to_json(orient="records", lines=True).encode()),
    ("m.xlsx", read_manifest, saved(CLIPS.to_excel)),
    ("m.parquet", read_manifest, saved(CLIPS.to_parquet)),
    ("f.parquet", imported, saved(CLIPS.to_parquet)),
    ("f.csv", imported, b"file,start,end,x\na,0 days,0:01,1.5\na,0 days 00:00:01,0:02,2\n"),
    ("a.csv", imported_folder, b"frame,timestamp,confidence,success,x\n1,0,1,1,2\n2,0.1,1,1,3\n"),
    ("a.npy", imported_folder, saved(lambda file: np.save(file, np.ones((2, 2), np.float32)))),
    ("001.json", afew_va, json.dumps(RATED).encode()),
    ("l.txt", read_frame_labels, b"Neutral,Anger\n0\n-1\n1\n"),
    ("l.csv", read_frame_labels, b"frame,label\n0,sad\n2,calm\n"),
    ("l.tsv", read_frame_labels, b"time\tvalence\tarousal\n0\t0.5\t1\n0:01\t-5\t0\n"),
    ("lists.txt", targets, b"['sad', 'calm']\n[\"sad\"]\nsad;calm"),
    ("numbers.txt", targets, b"0.5\n-1,5\n3"),
    (
        "r.yaml",
        load_recipe,
        b"features:\n  b: {kind: bert, weights: w/}\n  r: {kind: resnet18, images: {size: 112}}\n",
    ),
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("name", "read", "original"), PARSERS, ids=[p[0] for p in PARSERS])
def test_only_input_errors(tmp_path, name, read, original):
    (path := tmp_path / "001" / name).parent.mkdir()
    path.write_bytes(original)
    assert read(path)
    for content in damaged(original, 100):
        path.write_bytes(content)
        with suppress(InputError):
            read(path)


@pytest.mark.parametrize("text", ["!!int ''", "!!bool x", "!!timestamp x", "!!map [1]", "!!set x"])
def test_yaml_tags_on_the_wrong_values(text):
    with pytest.raises(InputError, match="is not valid YAML"):
        load_yaml(f"a: {text}", "r.yaml")


def test_a_home_folder_of_nobody():
    (spec,) = load_recipe({"features": {"bert": {"weights": "~no-such-user/"}}}).values()
    for weights in (spec.weights, "~no-such-user/"):
        with pytest.raises(InputError, match=r"are not at .*~no-such-user"):
            on_hand("bert", weights)
    assert Store("~no-such-user/store").root == Path.cwd() / "~no-such-user/store"
