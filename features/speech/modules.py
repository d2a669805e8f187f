"""Speech encoders in torch, cut off after the deepest layer that is wanted."""

from typing import Any

import transformers
from torch import Tensor, nn
from torch.backends import cudnn
from torch.nn import functional

from ..networks.libraries import transformers_model
from ..networks.weights import Weights

# cuDNN plans its convolutions anew for each length of sound, which takes longer than the pass.
without_cudnn = cudnn.flags(enabled=False)


class WaveEncoder(nn.Module):
    """Wav2Vec2, HuBERT or WavLM: (1, samples) -> the convolutions' output, then hidden states."""

    def __init__(self, weights: Weights, depth: int) -> None:
        super().__init__()
        self.model = transformers_model(transformers.AutoModel, weights, ("masked_spec_embed",))
        encoder = self.model.encoder
        # The large models normalise after their last layer; the others, before their first.
        self.ends_in_norm = getattr(self.model.config, "do_stable_layer_norm", False)
        if self.ends_in_norm and depth < len(encoder.layers):
            encoder.layer_norm = nn.Identity()
        encoder.layers = encoder.layers[:depth]
        self.states: list[Tensor] = []
        for layer in encoder.layers:
            layer.register_forward_pre_hook(lambda _layer, given: self.states.append(given[0]))

    @without_cudnn
    def forward(self, samples: Tensor) -> tuple[Tensor, ...]:
        self.states = []  # a pass that ran out of memory has left some of its own
        convolved = self.model.feature_extractor(samples).transpose(1, 2)
        projected = self.model.feature_projection(convolved)
        if isinstance(projected, tuple):
            projected, convolved = projected  # normalised, as transformers' `extract_features`
        last = self.model.encoder(projected)[0]
        return (convolved, *self.states, last)


class WhisperEncoder(nn.Module):
    """(1, bands, frames) -> the same outputs. transformers' own pass insists on 30 seconds."""

    def __init__(self, weights: Weights, depth: int) -> None:
        super().__init__()
        self.encoder: Any = transformers_model(transformers.WhisperModel, weights).encoder
        if depth < len(self.encoder.layers):
            self.encoder.layers, self.encoder.layer_norm = (
                self.encoder.layers[:depth],
                nn.Identity(),
            )

    @without_cudnn
    def forward(self, mel: Tensor) -> tuple[Tensor, ...]:
        convolved = functional.gelu(self.encoder.conv2(functional.gelu(self.encoder.conv1(mel))))
        convolved = convolved.transpose(1, 2)
        states = [convolved + self.encoder.embed_positions.weight[: convolved.shape[1]]]
        for layer in self.encoder.layers:
            made = layer(states[-1], None)
            states.append(made[0] if isinstance(made, tuple) else made)
        return (convolved, *states[:-1], self.encoder.layer_norm(states[-1]))
