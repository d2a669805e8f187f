"""Each frozen image or video network against its source library's own forward pass."""

import os
import re

import cv2
import huggingface_hub.constants
import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from torchvision import models
from torchvision.models.feature_extraction import create_feature_extractor

from emofeat.data_manifests import InputError
from emofeat.features import load_recipe
from emofeat.features.faces.boxes import overlaps
from emofeat.features.faces.tracks import Faces
from emofeat.features.media.frame import Frame, Geometry
from emofeat.features.networks import runtime, weights
from emofeat.features.networks.taps import Tap
from emofeat.features.networks.weights import Weights
from emofeat.pipeline import Runtime
from tests.support.checkpoints import BUILDERS, settled
from tests.support.extraction import compute, cosines, feature_key, run
from tests.support.recordings import talking

IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def both(clip, options, crops=None):
    """The feature, and the crops that it was computed from."""
    crops = crops or {"select": {"count": 2}}
    found = compute(clip, {"crops": crops, "net": {"images": "crops", **options}})
    return found["net"].values, found["crops"].values


def scaled(pixels, mean, deviation):
    return torch.from_numpy((pixels / 255 - mean) / deviation).float().movedim(-1, 1)


def assert_equal(found, expected):
    expected = expected.detach().numpy()
    assert found.shape == expected.shape
    assert cosines(found, expected).min() > 0.9999
    np.testing.assert_allclose(found, expected, atol=2e-3 * np.abs(expected).max())


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k", "vgg16.tv_in1k"])
def test_timm_with_real_weights(clip, name, request):
    if not name.startswith("resnet50"):  # the demo downloads no other
        request.getfixturevalue("data")
    found, crops = both(clip, {"kind": name.split(".")[0]})
    network = timm.create_model(name, pretrained=True, num_classes=0).eval()
    assert_equal(found, network(scaled(crops, *IMAGENET)))


@pytest.mark.parametrize(
    ("name", "output", "node"),
    [
        ("googlenet", "pooled", "flatten"),
        ("googlenet", "logits", "fc"),
        ("alexnet", "pooled", "classifier.5"),
        ("alexnet", "features.7", "features.7"),
        ("resnet101", "logits", "fc"),
        ("resnet152", "pooled", "global_pool.flatten"),
    ],
)
def test_seeded_image_networks(clip, seeded, name, output, node):
    found, crops = both(clip, {"kind": name, "output": output})
    expected = create_feature_extractor(BUILDERS[name](), [node])(scaled(crops, *IMAGENET))[node]
    assert_equal(found, expected.permute(0, 2, 3, 1) if expected.ndim == 4 else expected)


def test_r3d(clip, seeded):
    found, crops = both(clip, {"kind": "r3d"}, {"select": "windows", "size": 112})
    record = models.video.R3D_18_Weights.DEFAULT.transforms()
    network = create_feature_extractor(BUILDERS["r3d"](), ["flatten"])
    assert_equal(found, network(scaled(crops, record.mean, record.std))["flatten"])


def test_i3d_equals_an_independent_implementation(data):
    recipe = {"features": {"i3d": {"weights": str(data / "i3d/i3d_kinetics400_fp16.pt")}}}
    t, y, x, c = np.ogrid[:16, :224, :224, :3]
    pixels = ((7 * t + 3 * y + 5 * x + (y * x) // 64 + 80 * c) % 256).astype(np.uint8)
    (found,) = load_recipe(recipe)["i3d"].load(Runtime())([pixels])
    expected = np.load(data / "i3d/expected_features.npy").ravel()
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "output"), [("facebook/dinov2-small", "pooled"), ("microsoft/resnet-50", "logits")]
)
def test_hugging_face_models(data, clip, name, output):
    found, crops = both(clip, {"kind": "image_network", "model": f"hf:{name}", "output": output})
    kind = (
        transformers.AutoModel
        if output == "pooled"
        else transformers.AutoModelForImageClassification
    )
    made = kind.from_pretrained(name)(pixel_values=scaled(crops, *IMAGENET))
    assert_equal(found, made.pooler_output if output == "pooled" else made.logits)


def test_face_grid_is_the_second_stage_of_resnet50_on_the_inner_face_and_its_mirror_image(clip):
    found = compute(clip, {"face_grid": None, "crops": {"size": 80, "margin": -0.2}})
    network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    pixels, stage = (
        scaled(found["crops"].values, *IMAGENET),
        create_feature_extractor(network, ["layer2"]),
    )
    layer = (stage(pixels)["layer2"] + stage(pixels.flip(3))["layer2"].flip(3)) / 2
    expected = torch.nn.functional.adaptive_avg_pool2d(layer, 5).permute(0, 2, 3, 1)
    assert found["face_grid"].values.shape == (16, 5, 3, 512)
    assert_equal(found["face_grid"].values, expected[:, :, :3])


def test_a_transformers_tokens_are_averaged_to_a_grid(clip, tmp_path):
    torch.manual_seed(0)
    network = timm.create_model("test_vit", num_classes=0).eval()
    torch.save(network.state_dict(), tmp_path / "vit.pt")
    options = {"kind": "image_network", "model": "timm:test_vit", "output": "blocks.1", "grid": 2}
    options |= {"weights": str(tmp_path / "vit.pt"), "input_size": 64}
    found, crops = both(clip, options, {"size": 64, "select": {"count": 2}})
    network.set_input_size((64, 64))
    pixels = scaled(crops, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
    (layer,) = network.forward_intermediates(pixels, [1], intermediates_only=True)
    assert_equal(found, torch.nn.functional.avg_pool2d(layer, 2).permute(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("options", "cause"), [({"output": "pooled"}, "a layer's name"), ({"grid": 11}, "10 x 10")]
)
def test_a_grid_that_cannot_be_made_is_refused(clip, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        run([clip], tmp_path, {"face_grid": options})


def test_an_export_that_failed_is_tried_again(tmp_path, monkeypatch, caplog):
    import openvino

    def load():
        linear = torch.nn.Sequential(torch.nn.Linear(2, 2))
        linear.register_forward_hook(lambda module, given, made: (made,))
        example = np.ones((1, 2), np.float32)
        runtime.load_network("linear", lambda: runtime.Blueprint(linear, example), Runtime())
        return list(tmp_path.rglob("*.xml"))

    def out_of_memory(*arguments, **options):
        raise MemoryError

    monkeypatch.setenv("EMOFEAT_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(openvino, "convert_model", out_of_memory)
        assert not load() and "runs in torch: MemoryError" in caplog.text
    assert load()


def test_a_timm_model_by_its_repository(clip):
    found, _ = both(clip, {"kind": "image_network", "model": "timm:timm/resnet50.a1_in1k"})
    np.testing.assert_array_equal(found, both(clip, {"kind": "resnet50"})[0])


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_network_trained_for_other_classes(clip, tmp_path, library):
    network = settled(lambda: models.resnet18(num_classes=7), (2, 3, 64, 64))
    wrapped = {f"module.{name}": value for name, value in network.state_dict().items()}
    torch.save({"state_dict": wrapped, "epoch": 3}, tmp_path / "faces.pth")
    options = {"model": f"{library}:resnet18", "weights": str(tmp_path / "faces.pth")}
    found, crops = both(clip, {"kind": "image_network", "output": "logits", **options})
    assert_equal(found, network(scaled(crops, *IMAGENET)))


def test_an_image_network_on_windows_gives_their_mean(clip):
    windows = {"select": {"method": "windows", "length": 2, "stride": 9}}
    found, crops = both(clip, {"kind": "resnet50"}, windows)
    network = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=0).eval()
    assert_equal(found, torch.stack([network(scaled(w, *IMAGENET)).mean(0) for w in crops]))


def test_bfloat16_is_another_feature_with_close_values(clip):
    exact, halved = ({"kind": "resnet50", "precision": p} for p in ("float32", "bfloat16"))
    specs = load_recipe({"features": {"a": exact, "b": halved}})
    assert feature_key(specs["a"]) != feature_key(specs["b"])
    assert cosines(both(clip, exact)[0], both(clip, halved)[0]).min() > 0.99


def test_a_machine_without_bfloat16_computes_with_the_same_rounded_weights():
    def encoder(precision):
        recipe = {"wav2vec2": {"layer": 1, "precision": precision}}
        return load_recipe({"features": recipe})["wav2vec2"].inputs()[0]

    sound = np.random.default_rng(0).normal(size=(1, 8000)).astype(np.float32)
    native = encoder("bfloat16").network(Runtime()).run(sound)[-1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "has_bfloat16", lambda: False)
        widened = encoder("bfloat16").network(Runtime()).run(sound)[-1]
    assert cosines(native[0], widened[0]).min() > 0.998
    layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(9, 9))
    exact = layer.weight.detach().clone()
    rounded = runtime._with_rounded_weights(lambda: runtime.Blueprint(layer, sound)).module.weight
    assert torch.equal(rounded, exact.bfloat16().float()) and not torch.equal(rounded, exact)


def test_the_torch_path_that_cuda_takes_gives_the_same():
    spec = load_recipe(features=["resnet50"])["resnet50"]
    pixels = np.random.default_rng(0).integers(0, 256, (3, 224, 224, 3), np.uint8)
    network = runtime.load_network("own", spec.blueprint, Runtime(), exportable=False)
    (in_torch,) = network.run(pixels)
    np.testing.assert_allclose(spec.load(Runtime())(pixels), in_torch, atol=1e-3)


@pytest.mark.parametrize("name", ["resnet18", "googlenet", "i3d"])
def test_a_checkpoint_that_does_not_fit_is_refused(clip, tmp_path, seeded, name):
    state = (
        torch.load(seeded / f"{name}.pt") if name in BUILDERS else models.resnet18().state_dict()
    )
    del state[next(iter(state))]
    torch.save(state, tmp_path / "a.pt")
    with pytest.raises(InputError, match="does not fit"):
        run([clip], tmp_path / "store", {name: {"weights": str(tmp_path / "a.pt")}})
    assert not list(tmp_path.rglob("*.h5"))


def test_a_checkpoint_from_before_torch_1_6_is_read(tmp_path):
    whole = torch.arange(24.0).reshape(4, 6)
    state = {"whole": torch.nn.Parameter(whole), "part": whole[1:, ::2].T, "count": torch.tensor(7)}
    state |= {"half": whole.half(), "short": whole.bfloat16(), "none": torch.zeros(0)}
    torch.save(
        {"state_dict": state}, path := tmp_path / "a.pt", _use_new_zipfile_serialization=False
    )
    torch.testing.assert_close(Weights((path,)).state_dict(), state, rtol=0, atol=0)

    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="EOFError"):
        Weights((path,)).state_dict()


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_code_is_not_run(clip, tmp_path, zipped):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Payload()}, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match="runs no pickled code"):
        run([clip], tmp_path / "store", {"i3d": {"weights": str(tmp_path / "a.pt")}})
    assert not (tmp_path / "ran").exists()


def test_missing_weights_stop_the_run_and_say_where_they_are(clip, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for name, place in (
        ("i3d", "piergiaj"),
        ("alexnet", "pytorch.org"),
        ("resnet152", "huggingface"),
    ):
        with pytest.raises(InputError, match=f"{place}.*{name}.*EMOFEAT_WEIGHTS_DIR"):
            run([clip], tmp_path / "store", ["mfcc", name])
    assert not (tmp_path / "store").exists()


def test_a_download_is_checked_and_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("EMOFEAT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    (source := tmp_path / "published.pt").write_bytes(b"weights")
    with pytest.raises(InputError, match="checksum"):
        weights.from_url("made-up", None, source.as_uri, lambda url, data: False)
    weights.from_url("made-up", None, source.as_uri, lambda url, data: data == b"weights")
    source.unlink()
    assert (
        weights.from_url("made-up", None, source.as_uri, None).checkpoint[0].read_bytes()
        == b"weights"
    )


def test_weights_count_by_their_bytes_and_not_their_place(tmp_path):
    def key(name, content):
        (tmp_path / name).write_bytes(content)
        return feature_key(
            load_recipe({"features": {"i3d": {"weights": str(tmp_path / name)}}})["i3d"]
        )

    assert key("a.pt", b"one") == key("b.pt", b"one") != key("a.pt", b"two")


def test_a_mistaken_layer_names_the_nearest(clip, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'layer4'"):
        run([clip], tmp_path, {"resnet50": {"output": "layer_4"}})


def test_faster_rcnn_finds_what_torchvision_finds(seeded):
    image = cv2.resize(talking(1)[0], (400, 400))
    frame = Frame([image], Geometry.of(400, 400), (0, 1))
    detector = Faces(detector="faster_rcnn").load_detector(Runtime())
    network = models.detection.fasterrcnn_resnet50_fpn(
        weights_backbone=None, min_size=400, rpn_post_nms_top_n_test=100
    )
    network.load_state_dict(torch.load(seeded / "faster_rcnn.pt"))
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eps = 1e-30  # the published weights were trained with none
    with torch.no_grad():
        (made,) = network.eval()([torch.from_numpy(image).permute(2, 0, 1) / 255])
    found = detector.detect(frame)
    assert len(found)
    for region in found:
        assert overlaps(made["boxes"][made["labels"] == 1].numpy(), region).max() > 0.999


@pytest.mark.parametrize("name", ["densenet121", "mnasnet0_5"])
def test_torchvision_checkpoints_load(clip, name, tmp_path):
    torch.manual_seed(0)
    network = torchvision.models.get_model(name)
    network(torch.randn(4, 3, 64, 64))  # so that its running statistics keep values alive
    # As published: DenseNet with dots in its layers' names, and both without metadata.
    state = {
        re.sub(r"(denselayer\d+\.(?:norm|conv))([12])", r"\1.\2", key): value
        for key, value in network.eval().state_dict().items()
    }
    torch.save(state, tmp_path / "net.pt")
    options = {"model": f"torchvision:{name}", "weights": str(tmp_path / "net.pt")}
    found, crops = both(clip, {"kind": "image_network", "output": "logits", **options})
    assert_equal(found, network(scaled(crops, *IMAGENET)))


def test_a_networks_own_preprocessing_is_followed(clip, tmp_path):
    """MobileViT reads blue, green, red, and is not normalised."""
    torch.manual_seed(0)
    sizes = {"hidden_sizes": [16] * 3, "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3}
    network = transformers.MobileViTModel(transformers.MobileViTConfig(image_size=64, **sizes))
    network.eval().save_pretrained(tmp_path)
    processor = transformers.MobileViTImageProcessor(size=64, crop_size=64)
    processor.save_pretrained(tmp_path)
    options = {"kind": "image_network", "model": "hf:made/up", "weights": str(tmp_path)}
    found, crops = both(clip, options, {"size": 64, "select": {"count": 2}})
    assert_equal(found, network(**processor(list(crops), return_tensors="pt")).pooler_output)


def test_a_network_that_differs_on_each_pass_is_refused():
    tap = Tap(
        torch.nn.Identity(), torchvision.transforms.ToTensor(), lambda _, x: torch.rand_like(x)
    )
    with pytest.raises(InputError, match="other values on each pass"):
        tap.check(np.zeros((1, 8, 8, 3), np.uint8), "noise")
