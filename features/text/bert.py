"""`bert` and `text_stats`: a text encoder's hidden states, averaged over a transcript's tokens."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...data_manifests import Clip
from ...pipeline import Mapper, Runtime
from ..media.container import has_audio
from ..networks.libraries import transformers_model
from ..networks.pretrained import HubModel
from ..networks.runtime import Blueprint, load_network
from .transcript import Transcript

MOST_TOKENS = 512
TOKENS_AT_ONCE = 1024


def _summed_over_tokens(outputs: Sequence[Any]) -> list[Any]:
    return [outputs[0].sum(1)]


class Bert(HubModel, Mapper):
    kind = "bert"
    version = 2
    dtype = "float16"
    empty = "mostly unknown tokens; use a multilingual model such as FacebookAI/xlm-roberta-base"
    batch_factor = 64  # so that many texts have equal lengths
    records = ("config.json", "tokenizer.json|vocab.txt|vocab.json", "tokenizer_config.json?")

    transcript: Transcript = Transcript()
    model: str = "google-bert/bert-base-uncased"

    def has_input(self, clip: Clip) -> bool:
        return bool(clip.text) or has_audio(clip)

    def memory(self) -> int:
        return 600

    def states(self, model: Any, tokens: Any) -> Any:
        """(texts, tokens, ...)"""
        return model(input_ids=tokens).last_hidden_state

    def blueprint(self) -> Blueprint:
        import torch
        import transformers

        weights, states = self.files(), self.states

        class States(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = transformers_model(transformers.AutoModel, weights, ("pooler",))

            def forward(self, tokens: torch.Tensor) -> tuple[torch.Tensor]:
                return (states(self.model, tokens),)

        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            weights.folder, trust_remote_code=False
        )
        example, other = (np.array([tokenizer.encode("a b " * n)] * n) for n in (2, 3))
        notes = {
            "tokenizer": tokenizer.backend_tokenizer.to_str(),
            "most": min(tokenizer.model_max_length, MOST_TOKENS),
            "unknown": tokenizer.unk_token_id,
        }
        return Blueprint(States(), example, other, notes)

    def load(self, runtime: Runtime) -> Callable[[Sequence[Any]], list[Any]]:
        from tokenizers import Tokenizer

        identity = [self.kind, self.version, self.weight_digests(), "in batches"]
        network = load_network(identity, self.blueprint, runtime)
        tokenizer = Tokenizer.from_str(network.notes["tokenizer"])
        tokenizer.no_padding()
        tokenizer.enable_truncation(network.notes["most"])

        def embed(texts: Sequence[str]) -> list[Any]:
            """Texts of equal length share a pass, which needs no padding. A text that is too long
            is encoded in parts, and none of it is dropped.
            """
            by_length = defaultdict(list)
            for number, text in enumerate(texts):
                encoded = (first := tokenizer.encode(str(text)), *first.overflowing)
                unknown = sum(part.ids.count(network.notes["unknown"]) for part in encoded)
                if 2 * unknown <= sum(part.special_tokens_mask.count(0) for part in encoded):
                    for part in encoded:
                        by_length[len(part.ids)].append((number, part.ids))
            sums, counts = [np.zeros(())] * len(texts), np.zeros(len(texts))
            for length, parts in by_length.items():
                for at in range(0, len(parts), size := max(1, TOKENS_AT_ONCE // length)):
                    numbers, tokens = zip(*parts[at : at + size], strict=True)
                    (totals,) = network.run(np.array(tokens), _summed_over_tokens)
                    for number, total in zip(numbers, totals, strict=True):
                        sums[number], counts[number] = sums[number] + total, counts[number] + length
            return [total / n if n else None for total, n in zip(sums, counts, strict=True)]

        return embed


class TextStats(Bert):
    """A row for each layer, from the embeddings on."""

    kind = "text_stats"

    model: str = "FacebookAI/roberta-base"

    def states(self, model: Any, tokens: Any) -> Any:
        import torch

        return torch.stack(model(input_ids=tokens, output_hidden_states=True).hidden_states, 2)
