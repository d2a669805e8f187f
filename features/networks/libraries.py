"""Building torchvision's and transformers' models with every tensor taken from the checkpoint."""

import hashlib
from typing import Any

from ...data_manifests import InputError, check_among, suggest
from .weights import Weights, from_url


def torchvision_record(model: str) -> Any:
    """The record of `torchvision:NAME` or `torchvision:NAME.WEIGHTS`."""
    from torchvision import models

    name, _, version = model.removeprefix("torchvision:").partition(".")
    check_among(name, models.list_models(), "torchvision has no")
    records = models.get_model_weights(name).__members__
    check_among(version or "DEFAULT", records, f"{name} has no weights")
    return records[version or "DEFAULT"]


def torchvision_weights(model: str, given: str | None) -> Weights:
    def genuine(url: str, data: bytes) -> bool:
        # torchvision ends each file's name with the start of its SHA-256.
        return hashlib.sha256(data).hexdigest().startswith(url.rpartition("-")[2].partition(".")[0])

    return from_url(model, given, lambda: torchvision_record(model).url, genuine)


def transformers_model(
    kind: Any, weights: Weights, unused: tuple[str, ...] = (), **how: Any
) -> Any:
    """A model of this class. Tensors with a word of `unused` in their names may be absent."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = {"dtype": torch.float32, "output_loading_info": True, **how}
    try:
        config = transformers.AutoConfig.from_pretrained(weights.folder, trust_remote_code=False)
        if hasattr(kind, "_model_mapping"):  # an Auto class, which cannot take a state dict
            kind = kind._model_mapping[type(config)]
            kind = kind[0] if isinstance(kind, tuple) else kind
        model, outcome = kind.from_pretrained(
            None, config=config, state_dict=weights.state_dict(), **options
        )
    except (RuntimeError, ValueError, KeyError, OSError) as error:
        raise weights.mismatch(str(error)) from error
    missing = sorted(n for n in outcome["missing_keys"] if not any(word in n for word in unused))
    if missing:
        raise weights.mismatch(f"it lacks {len(missing)} tensors such as {missing[0]}")
    return model.eval()


def timm_repository(name: str) -> str:
    """Where timm has a model's weights. A name without a tag means its default weights."""
    import timm

    try:
        repository = getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None)
    except RuntimeError:
        repository = None
    if not repository:
        known = timm.list_pretrained()
        raise InputError(f"timm has no published weights for '{name}'. {suggest(name, known)}")
    return repository
