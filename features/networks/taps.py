"""Image networks from timm, torchvision and transformers, run from raw pixels to a chosen layer."""

import json
import math
import re
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from PIL import Image
from timm.data.transforms_factory import create_transform
from torch import Tensor, nn

from ...data_manifests import InputError, damage_refused, suggest
from .libraries import torchvision_record, transformers_model
from .weights import Weights

# What these constructors set by themselves only when they download their weights.
AS_PRETRAINED: dict[str, dict[str, Any]] = {
    "googlenet": {"transform_input": True, "aux_logits": False, "init_weights": False},
    "inception_v3": {"transform_input": True, "aux_logits": False, "init_weights": False},
}


class _Reached(Exception):
    """Ends a forward pass at the layer that was asked for."""


class Tap(nn.Module):
    """From uint8 pixels with channels last to one output, also with channels last.

    `preprocess` is the network's own library's, from one RGB image to (3, height, width), without
    resizing or cropping. Its scaling and its order of channels are measured here, and exported.
    """

    def __init__(
        self,
        network: nn.Module,
        preprocess: Callable[[np.ndarray], Tensor],
        call: Callable[[Any, Tensor], Tensor] = lambda network, pixels: network(pixels),
    ) -> None:
        super().__init__()
        self.network, self.call = network, call
        self.preprocess = preprocess
        black, red, white = (
            preprocess(np.full((8, 8, 3), colour, np.uint8))[:, 0, 0].double()
            for colour in (0, (255, 0, 0), 255)
        )
        self.is_bgr = bool(red[0] == black[0])
        self.deviation = nn.Buffer((255 / (white - black)).float())
        self.mean = nn.Buffer((-black * 255 / (white - black)).float())
        self.taken: list[Tensor] = []
        self.grid: int | None = None

    def accept_size(self, side: int) -> None:
        """timm's transformers have to be told. Convolutions take any size as they are."""
        if resize := getattr(self.network, "set_input_size", None):
            resize(img_size=(side, side))

    def stop_after(self, layer: str, grid: int | None = None) -> Tap:
        self.grid = grid
        layers = {name: module for name, module in self.network.named_modules() if name}
        if layer not in layers:
            choices = ["pooled", "logits", *layers]
            raise InputError(f"output: there is no layer '{layer}'. {suggest(layer, choices)}")
        layers[layer].register_forward_hook(lambda _module, _given, made: self._take(made))
        return self

    def stop_before_classifier(self) -> Tap:
        classifiers = [
            module
            for name, module in self.network.named_modules()
            if isinstance(module, nn.Linear) and not name.lower().startswith("aux")
        ]
        if not classifiers:
            raise InputError("output: this network has no pooled output. Name one of its layers.")
        classifiers[-1].register_forward_pre_hook(lambda _module, given: self._take(given))
        return self

    def _take(self, made: Any) -> None:
        self.taken.append(made if isinstance(made, Tensor) else made[0])
        raise _Reached

    def scaled(self, pixels: Tensor) -> Tensor:
        return ((pixels.flip(-1) if self.is_bgr else pixels).float() - self.mean) / self.deviation

    def check(self, example: np.ndarray, name: str) -> None:
        """Refuse a network whose values would not be its library's."""
        image, pixels = example.reshape(-1, *example.shape[-3:])[0], torch.from_numpy(example[:1])
        ours = self.scaled(torch.from_numpy(image)).permute(2, 0, 1)
        theirs = self.preprocess(image)
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, 1e-4, 1e-3):
            raise InputError(f"{name} preprocesses images in a way that emofeat cannot repeat.")
        fault = f"{name} cannot run on images of {image.shape[0]} pixels"
        with damage_refused(fault, "Set another `input_size`."), torch.no_grad():
            first, second = (self.eval()(pixels)[0] for _ in range(2))
        if not torch.allclose(first, second, 1e-4, 1e-5):
            raise InputError(f"{name} gives other values on each pass, so they cannot be cached.")

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        # (batch, [time,] height, width, 3) -> (batch, 3, [time,] height, width)
        order = (0, pixels.ndim - 1, *range(1, pixels.ndim - 1))
        scaled = self.scaled(pixels).permute(order)
        try:
            output = self.call(self.network, scaled)
        except _Reached:
            output = self.taken.pop()
        if output.ndim == 5:  # a video network's grid is averaged over its window's time
            output = output.mean(2)
        # Inputs are square, so a grid that ends in two equal axes has its channels first.
        if output.ndim == 4 and output.shape[2] == output.shape[3]:
            output = output.permute(0, 2, 3, 1)
        return (output if self.grid is None else _averaged(output, self.grid),)


def _averaged(layer: Tensor, cells: int) -> Tensor:
    """(batch, cells, cells, channels), from a grid or from a transformer's tokens."""
    if layer.ndim == 3:  # the patches come last, after a few tokens for the whole image
        side = math.isqrt(int(layer.shape[1]))
        layer = layer[:, -side * side :].unflatten(1, (side, side))
    if layer.ndim != 4 or int(layer.shape[1]) < cells:
        shape = " x ".join(str(int(size)) for size in layer.shape[1:])
        raise InputError(f"grid: this layer gives {shape}, which has no {cells} x {cells} cells.")
    maps, side = layer.permute(0, 3, 1, 2), int(layer.shape[1])
    if side % cells:
        pooled = nn.functional.adaptive_avg_pool2d(maps, cells)
    else:  # the same values, which OpenVINO computes far more quickly
        pooled = nn.functional.avg_pool2d(maps, side // cells)
    return pooled.permute(0, 2, 3, 1)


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
