"""Image networks from timm, torchvision and transformers, as `Tap`s with their input sizes."""

import json
import re
from copy import copy
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from PIL import Image
from timm.data.transforms_factory import create_transform
from torch import nn

from ...data_manifests import InputError, suggest
from .libraries import torchvision_record, transformers_model
from .taps import Tap
from .weights import Weights

# What these constructors set by themselves only when they download their weights.
AS_PRETRAINED: dict[str, dict[str, Any]] = {
    "googlenet": {"transform_input": True, "aux_logits": False, "init_weights": False},
    "inception_v3": {"transform_input": True, "aux_logits": False, "init_weights": False},
}


def from_timm(name: str, weights: Weights, output: str) -> tuple[Tap, int]:
    arguments, record = {}, {}
    if weights.records:
        config = json.loads(weights.records[0].read_bytes())
        name, arguments = config["architecture"], config.get("model_args", {})
        record = {k: v for k, v in config.get("pretrained_cfg", config).items() if k != "tag"}
    if not timm.is_model(name):
        raise InputError(f"timm has no model '{name}'. {suggest(name, timm.list_models())}")
    state = weights.state_dict()
    try:
        known = timm.models.get_pretrained_cfg(name)
        assert known is not None
        head = known.classifier if isinstance(known.classifier, str) else known.classifier[0]  # pyright: ignore
        # A network trained on faces has its own number of classes, or no classifier at all.
        heads = [tensor for key, tensor in state.items() if key == f"{head}.weight"]
        classes = len(heads[0]) if heads else 0
        if not heads and name.startswith("vgg") and "classifier.6.weight" in state:
            classes = len(state["classifier.6.weight"])  # torchvision's names, which timm maps
        fields = {k: v for k, v in record.items() if hasattr(known, k)}
        overlay = {**fields, "state_dict": state, "num_classes": classes, "custom_load": False}
        network: Any = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=classes, **arguments
        )
    except RuntimeError as error:
        raise weights.mismatch(str(error)) from error
    if output == "logits" and not classes:
        raise weights.mismatch("it has no classifier to give logits")

    def call(network: Any, pixels: Any) -> Any:
        return network.forward_head(network.forward_features(pixels), pre_logits=output == "pooled")

    cfg = network.pretrained_cfg
    size = cfg["input_size"]
    steps = create_transform(size, mean=cfg["mean"], std=cfg["std"]).transforms  # pyright: ignore
    preprocess: Any = torchvision.transforms.Compose(steps[-2:])  # after resizing and cropping
    return Tap(network.eval(), lambda image: preprocess(Image.fromarray(image)), call), size[-1]


def from_torchvision(name: str, weights: Weights, output: str) -> tuple[Tap, int]:
    """Its video networks too."""
    record = torchvision_record(f"torchvision:{name}").transforms()
    name = name.partition(".")[0]
    options = AS_PRETRAINED.get(name, {})
    if name.startswith("vit_"):
        options = {"image_size": record.crop_size[0]}
    network = torchvision.models.get_model(name, **options)
    # The last linear layer is the classifier, which may have been trained for other classes.
    for layer, module in [p for p in network.named_modules() if isinstance(p[1], nn.Linear)][-1:]:
        head = weights.state_dict().get(f"{layer}.weight", module.weight)
        if head.shape != module.weight.shape:
            network = torchvision.models.get_model(name, num_classes=len(head), **options)
    # DenseNet's checkpoints still have dots in the names of layers, as in `norm.1`.
    state = {
        re.sub(r"(denselayer\d+\.(?:norm|conv))\.(\d)", r"\1\2", key): tensor
        for key, tensor in weights.state_dict().items()
    }

    def preprocess(image: np.ndarray) -> Any:
        unscaled = copy(record)
        unscaled.resize_size = unscaled.crop_size = list(image.shape[:2])
        pixels = torch.from_numpy(image).permute(2, 0, 1)
        is_video = "Video" in type(record).__name__
        return unscaled(pixels[None])[:, 0] if is_video else unscaled(pixels)

    tap = Tap(weights.load_into(network, ("aux", "AuxLogits"), state), preprocess)
    return tap.stop_before_classifier() if output == "pooled" else tap, record.crop_size[0]


def from_transformers(_name: str, weights: Weights, output: str) -> tuple[Tap, int]:
    import transformers

    record: Any = transformers.AutoImageProcessor.from_pretrained(
        weights.folder, trust_remote_code=False
    )
    size = record.crop_size if getattr(record, "do_center_crop", False) else record.size
    if output == "logits":
        network = transformers_model(transformers.AutoModelForImageClassification, weights)
    else:
        network = transformers_model(transformers.AutoModel, weights, ("pooler", "mask_token"))
        network = getattr(network, "vision_model", network)
    # A ViT trained to classify has no pooler in its checkpoint, and uses its class token.
    has_pooler = any("pooler" in name for name in network.state_dict())
    untrained_pooler = has_pooler and not any("pooler" in name for name in weights.state_dict())

    def call(network: Any, pixels: Any) -> Any:
        how = {}
        if hasattr(network.config, "mask_ratio"):  # ViT-MAE hides patches at random, for training
            network.config.mask_ratio, patches = 0, network.embeddings.patch_embeddings.num_patches
            how["noise"] = torch.arange(patches, device=pixels.device).expand(pixels.shape[0], -1)
        made = network(pixel_values=pixels, **how)
        if output == "logits":
            return made.logits
        if untrained_pooler or getattr(made, "pooler_output", None) is None:
            return made.last_hidden_state[:, 0]
        return made.pooler_output.flatten(1)

    if untrained_pooler and "pooler" in output:
        raise weights.mismatch("it has no pooler")

    def preprocess(image: np.ndarray) -> Any:
        as_it_is = {"do_resize": False, "do_center_crop": False}
        return record(Image.fromarray(image), return_tensors="pt", **as_it_is).pixel_values[0]

    return Tap(network, preprocess, call), size.get("height") or size.get("shortest_edge")
