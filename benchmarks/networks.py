"""Each frozen network as emofeat runs it on a CPU, against eager torch: one core, one input.

Eager torch is the library's whole model, as a script would call it. Networks that are not on the
Hugging Face Hub need EMOFEAT_WEIGHTS_DIR or a connection to their publisher.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sides import show

from emofeat.features import load_recipe
from emofeat.features.networks.libraries import transformers_model
from emofeat.features.speech.encoder import _prepared
from emofeat.pipeline import Runtime

NAMES = (
    "resnet18 resnet50 resnet101 resnet152 vgg16 googlenet alexnet i3d r3d "
    "wav2vec2 wav2vec2_stats whisper_stats bert"
)
IMAGES, SECONDS = 16, 4
TEXT = "I had no idea that you felt that way about it, and I am sorry."


def best(work: Callable[[], object]) -> float:
    times = []
    for _ in range(4):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times[1:])


def sides(spec: Any, runtime: Runtime) -> tuple[Callable[[], object], Callable[[], object]]:
    import transformers

    random = np.random.default_rng(0)
    if hasattr(spec, "images"):
        blueprint, ours = spec.blueprint(), spec.load(runtime)
        rows = blueprint.example[:1].repeat(2 if spec.leading_axes() else IMAGES, axis=0)
        module = blueprint.module.to(runtime.device)
        return lambda: module(torch.from_numpy(rows).to(runtime.device))[0].cpu(), lambda: ours(
            rows
        )
    if spec.kind == "bert":
        blueprint, ours = spec.blueprint(), spec.load(runtime)
        tokens = torch.tensor(
            [transformers.AutoTokenizer.from_pretrained(spec.files().folder).encode(TEXT)]
        )
        return lambda: blueprint.module(tokens), lambda: list(ours([TEXT]))
    (encoder,) = spec.inputs()
    bands, run = encoder.config()["bands"], encoder.network(runtime).run
    given = _prepared(random.normal(0, 0.1, SECONDS * 16_000).astype(np.float32), bands)
    if bands:  # on the true length, which is far less than the library's own 30 seconds
        from emofeat.features.speech.modules import WhisperEncoder

        model = WhisperEncoder(encoder.files(), encoder.config()["depth"])
    else:
        model = transformers_model(transformers.AutoModel, encoder.files(), ("masked_spec_embed",))
    return lambda: model(torch.from_numpy(given)), lambda: run(given)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("names", nargs="*", default=NAMES.split())
    arguments.add_argument("--precision", default="float32", choices=["float32", "bfloat16"])
    options, rows = arguments.parse_args(), []
    torch.set_num_threads(1)
    for name in options.names:
        recipe = {name: None if name == "bert" else {"precision": options.precision}}
        eager, ours = sides(load_recipe({"features": recipe})[name], Runtime())
        with torch.inference_mode():
            times = best(eager), best(ours)
        rows.append((name, *(round(1000 * seconds) for seconds in times), times[0] / times[1]))
    show(("network", "eager torch, ms", "emofeat, ms", "ratio"), rows)


if __name__ == "__main__":
    main()
