"""Seeded checkpoints, in their publishers' layouts, for networks that tests do not download."""

import shutil
import string
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from torchvision import models

from emofeat.features.networks.i3d import InceptionI3d
from emofeat.features.recipes.reading import load_recipe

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
    "resnet18": lambda: settled(lambda: timm.create_model("resnet18"), IMAGES),
    "vgg16": lambda: settled(lambda: timm.create_model("vgg16"), (1, 3, 32, 32)),
    "resnet101": lambda: settled(lambda: timm.create_model("resnet101"), IMAGES),
    "resnet152": lambda: settled(lambda: timm.create_model("resnet152"), IMAGES),
}


def write_transformers(folder):
    torch.manual_seed(0)
    small = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "so", *letters]
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **small)).save_pretrained(
        folder / "bert"
    )
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(
        folder / "bert"
    )
    shutil.copytree(folder / "bert", folder / "roberta-base", dirs_exist_ok=True)
    transformers.ViTModel(transformers.ViTConfig(hidden_size=32, **small)).save_pretrained(
        folder / "vit"
    )
    transformers.ViTImageProcessor().save_pretrained(folder / "vit")
    whisper = load_recipe(features=["whisper_stats"])["whisper_stats"].inputs()[0].files().folder
    shutil.rmtree(folder / "whisper-base", ignore_errors=True)
    shutil.copytree(
        whisper, folder / "whisper-base", copy_function=lambda a, b: Path(b).symlink_to(a)
    )


def write_speech_classifier(folder, family="Wav2Vec2", do_normalize=True, **settings):
    """A small classifier with its preprocessor, in the subfolder `classifier`."""
    torch.manual_seed(0)
    settings = {"id2label": dict(enumerate(["sad", "calm", "angry"]))} | settings
    small = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    if family == "Whisper":
        small |= {"decoder_attention_heads": 2, "decoder_layers": 1, "encoder_ffn_dim": 32}
        config = transformers.WhisperConfig(init_std=0.2, **small, **settings)
        extractor = transformers.WhisperFeatureExtractor()
    elif family == "AST":
        small |= {"intermediate_size": 32, "max_length": 200, "initializer_range": 0.2}
        config = transformers.ASTConfig(**small, **settings)
        extractor = transformers.ASTFeatureExtractor(max_length=200)
    else:
        small |= {"intermediate_size": 32, "conv_dim": [16] * 7, "initializer_range": 0.2}
        # With these, the level of the input changes the output.
        small |= {"conv_bias": True, "feat_extract_norm": "layer"}
        config = getattr(transformers, f"{family}Config")(**small, **settings)
        extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=do_normalize)
    model = transformers.AutoModelForAudioClassification.from_config(config).eval()
    model.save_pretrained(folder / "classifier")
    extractor.save_pretrained(folder / "classifier")
    return model, extractor


def write_all(folder):
    folder.mkdir(exist_ok=True)
    write_transformers(folder)
    write_speech_classifier(folder)
    for name, build in BUILDERS.items():
        torch.save(build().state_dict(), folder / f"{name}.pt")
    torch.save(faster_rcnn(), folder / "faster_rcnn.pt")
