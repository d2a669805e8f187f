"""Seeded checkpoints, in their publishers' layouts, for networks that tests do not download."""

import timm
import torch
import torchvision
from torchvision import models

from emofeat.features.networks.i3d import InceptionI3d

IMAGES, VIDEO = (2, 3, 96, 96), (2, 3, 8, 64, 64)


def settled(build, shape):
    """With batch-norm statistics that fit, without which activations grow past float16."""
    torch.manual_seed(0)
    network = build()
    for module in network.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = None
            torch.nn.init.uniform_(module.weight, 0.2, 0.5)
            torch.nn.init.uniform_(module.bias, 0, 0.3)
    with torch.no_grad():
        network.train()(torch.randn(shape))
    return network.eval()


def faster_rcnn():
    """Sees a person in most places, so that there is a region to follow."""
    torch.manual_seed(0)
    network = models.detection.fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None)
    state = {k: v for k, v in network.state_dict().items() if "num_batches" not in k}
    for name, tensor in state.items():
        if name.endswith("bn3.weight"):
            tensor.fill_(0.1)
    state["roi_heads.box_predictor.cls_score.bias"][1] = 9
    state["roi_heads.box_predictor.bbox_pred.bias"][6:8] = 10  # wider and taller
    return state


BUILDERS = {
    "alexnet": lambda: settled(models.alexnet, IMAGES),
    "googlenet": lambda: settled(
        lambda: models.googlenet(transform_input=True, init_weights=False), IMAGES
    ),
    "r3d": lambda: settled(torchvision.models.video.r3d_18, VIDEO),
    "i3d": lambda: settled(lambda: InceptionI3d(logits=True), VIDEO),
    "resnet101": lambda: settled(lambda: timm.create_model("resnet101"), IMAGES),
    "resnet152": lambda: settled(lambda: timm.create_model("resnet152"), IMAGES),
}


def write_all(folder):
    for name, build in BUILDERS.items():
        torch.save(build().state_dict(), folder / f"{name}.pt")
    torch.save(faster_rcnn(), folder / "faster_rcnn.pt")
