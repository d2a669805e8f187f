"""Speech networks in torch. An encoder is cut off after the deepest layer that is wanted."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.backends import cudnn
from torch.nn import functional

from ...data_manifests import InputError
from ..networks.libraries import transformers_model
from ..networks.weights import Weights

# cuDNN plans its convolutions anew for each length of sound, which takes longer than the pass.
without_cudnn = cudnn.flags(enabled=False)


class WaveConvolution(nn.Module):
    """One of an encoder's first layers, on (1, time, channels), as a product of matrices.

    OpenVINO compiles a convolution anew for each length of sound, which makes it a third slower.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__()
        convolution: nn.Conv1d = layer.conv
        self.kernel, self.stride = convolution.kernel_size[0], convolution.stride[0]
        self.weight = nn.Parameter(convolution.weight.transpose(1, 2).flatten(1))
        self.bias, self.activation = convolution.bias, layer.activation
        self.norm = getattr(layer, "layer_norm", nn.Identity())

    def forward(self, values: Tensor) -> Tensor:
        starts = torch.arange(0, values.shape[1] - self.kernel + 1, self.stride)
        windows = (starts[:, None] + torch.arange(self.kernel)).to(values.device)
        values = values.index_select(1, windows.flatten()).reshape(1, -1, self.weight.shape[1])
        values = functional.linear(values, self.weight, self.bias)
        if not isinstance(self.norm, nn.GroupNorm):
            return self.activation(self.norm(values))
        # Each channel is a group, so it is normalised over time.
        values = values - values.mean(1, keepdim=True)
        variance = (values * values).mean(1, keepdim=True)
        scale = self.norm.weight / (variance + self.norm.eps).sqrt()
        return self.activation(values * scale + self.norm.bias)


class PaddedConvolution(nn.Sequential):
    """Pads time to a multiple of 32, so that few lengths are compiled. No value changes."""

    def forward(self, input: Tensor) -> Tensor:
        added = (input.shape[2] // 32 + 1) * 32 - input.shape[2]
        return self[0](functional.pad(input, (0, added)))[:, :, :-added]


class WaveEncoder(nn.Module):
    """Wav2Vec2, HuBERT or WavLM: (1, samples) -> the convolutions' output, then hidden states."""

    def __init__(self, weights: Weights, depth: int) -> None:
        super().__init__()
        self.model = transformers_model(transformers.AutoModel, weights, ("masked_spec_embed",))
        layers = self.model.feature_extractor.conv_layers
        self.model.feature_extractor = nn.Sequential(*map(WaveConvolution, layers))
        encoder = self.model.encoder
        # The large models normalise after their last layer; the others, before their first.
        self.ends_in_norm = getattr(self.model.config, "do_stable_layer_norm", False)
        if self.ends_in_norm and depth < len(encoder.layers):
            encoder.layer_norm = nn.Identity()
        encoder.layers = encoder.layers[:depth]
        encoder.pos_conv_embed.conv = PaddedConvolution(encoder.pos_conv_embed.conv)
        self.states: list[Tensor] = []
        for layer in encoder.layers:
            layer.register_forward_pre_hook(lambda _layer, given: self.states.append(given[0]))

    @without_cudnn
    def forward(self, samples: Tensor) -> tuple[Tensor, ...]:
        self.states = []  # a pass that ran out of memory has left some of its own
        convolved = self.model.feature_extractor(samples[..., None])
        projected = self.model.feature_projection(convolved)
        if isinstance(projected, tuple):
            projected, convolved = projected  # normalised, as transformers' `extract_features`
        last = self.model.encoder(projected)[0]
        return (convolved, *self.states, last)


class WhisperEncoder(nn.Module):
    """(1, bands, frames) -> the same outputs. transformers' own pass insists on 30 seconds."""

    def __init__(self, weights: Weights, depth: int) -> None:
        super().__init__()
        # A Whisper that was fine-tuned for classification has no decoder.
        whole = transformers_model(transformers.WhisperModel, weights, ("decoder",))
        self.encoder: Any = whole.encoder
        if depth < len(self.encoder.layers):
            self.encoder.layers = self.encoder.layers[:depth]
            self.encoder.layer_norm = nn.Identity()

    @without_cudnn
    def forward(self, mel: Tensor) -> tuple[Tensor, ...]:
        convolved = functional.gelu(self.encoder.conv2(functional.gelu(self.encoder.conv1(mel))))
        convolved = convolved.transpose(1, 2)
        states = [convolved + self.encoder.embed_positions.weight[: convolved.shape[1]]]
        for layer in self.encoder.layers:
            made = layer(states[-1], None)
            states.append(made[0] if isinstance(made, tuple) else made)
        return (convolved, *states[:-1], self.encoder.layer_norm(states[-1]))


class AudioClassifier(nn.Module):
    """What the model's preprocessor gives for one sound -> logits, then scores."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        kind = transformers.AutoModelForAudioClassification
        self.model = transformers_model(kind, weights, ("masked_spec_embed",))

    @without_cudnn
    def forward(self, prepared: Tensor) -> tuple[Tensor, Tensor]:
        logits, config = self.model(prepared).logits, self.model.config
        if config.problem_type == "multi_label_classification":
            return logits, logits.sigmoid()
        if config.problem_type == "regression" or config.num_labels == 1:
            return logits, logits.clone()
        return logits, logits.softmax(-1)


def feature_extractor(weights: Weights) -> Any:
    try:
        kind = transformers.AutoFeatureExtractor
        return kind.from_pretrained(weights.folder, trust_remote_code=False)
    except (ImportError, OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"Cannot load the preprocessor in {weights.folder}: {cause}") from error
