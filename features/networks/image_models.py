"""Image networks from timm, torchvision and transformers, as `Tap`s with their input sizes."""

import json
from typing import Any

import timm
import torchvision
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
    return Tap(network.eval(), cfg["mean"], cfg["std"], call), cfg["input_size"][-1]


def from_torchvision(name: str, weights: Weights, output: str) -> tuple[Tap, int]:
    """Its video networks too."""
    record = torchvision_record(f"torchvision:{name}").transforms()
    name = name.partition(".")[0]
    options = AS_PRETRAINED.get(name, {})
    network = torchvision.models.get_model(name, **options)
    # The last linear layer is the classifier, which may have been trained for other classes.
    for layer, module in [p for p in network.named_modules() if isinstance(p[1], nn.Linear)][-1:]:
        head = weights.state_dict().get(f"{layer}.weight", module.weight)
        if head.shape != module.weight.shape:
            network = torchvision.models.get_model(name, num_classes=len(head), **options)
    tap = Tap(weights.load_into(network, ("aux", "AuxLogits")), record.mean, record.std)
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
    untrained_pooler = any("pooler" in name for name in network.state_dict()) and not any(
        "pooler" in name for name in weights.state_dict()
    )

    def call(network: Any, pixels: Any) -> Any:
        made = network(pixel_values=pixels)
        if output == "logits":
            return made.logits
        if untrained_pooler or getattr(made, "pooler_output", None) is None:
            return made.last_hidden_state[:, 0]
        return made.pooler_output.flatten(1)

    if untrained_pooler and "pooler" in output:
        raise weights.mismatch("it has no pooler")
    scale = 255 * record.rescale_factor if record.do_rescale else 255
    mean, std = (record.image_mean, record.image_std) if record.do_normalize else ([0] * 3, [1] * 3)
    tap = Tap(network, [m / scale for m in mean], [s / scale for s in std], call)
    return tap, size.get("height") or size.get("shortest_edge")
