"""What the CLIP backbones share: loading through open_clip, and the text tower."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pgma.backbones import kept
from pgma.backbones.base import TextBackbone
from pgma.backbones.published import Published
from pgma.errors import unknown_name

TEMPLATES = (
    "a photo of a {}.",
    "a photo of the {}.",
    "a cropped photo of a {}.",
    "a close-up photo of the {}.",
    "a photo of a small {}.",
    "a photo of a large {}.",
    "there is a {} in the scene.",
)


class Clip(Published, TextBackbone):
    """A CLIP model by its open_clip name."""

    def source(self) -> tuple[str, str]:
        import open_clip

        if self.name not in open_clip.list_models():
            raise unknown_name("open_clip model", self.name, open_clip.list_models())
        repo = open_clip.get_pretrained_cfg(self.name, "openai").get("hf_hub", self.name)
        return repo.rstrip("/"), "open_clip_model.safetensors"

    def build(self) -> nn.Module:
        import open_clip

        source = self.source()
        config = open_clip.get_model_config(self.name) | self.config
        net = self.pretrained(lambda: open_clip.CLIP(**config), *source)
        # The causal mask is not among the saved weights.
        net.attn_mask = torch.full((len(net.positional_embedding),) * 2, -torch.inf).triu(1)  # type: ignore[arg-type]
        return net

    def for_training(self, net: Any) -> nn.Module:
        # Training the text tower would mean embedding the whole vocabulary again at every step.
        return nn.ModuleDict({"visual": net.visual})

    @property
    def normalisation(self) -> tuple[Sequence[float], Sequence[float]]:
        from open_clip import OPENAI_DATASET_MEAN, OPENAI_DATASET_STD

        return OPENAI_DATASET_MEAN, OPENAI_DATASET_STD

    @cached_property
    def _tokenizer(self) -> Any:
        from open_clip import SimpleTokenizer

        return SimpleTokenizer()

    @cached_property
    def _embedded(self) -> dict[tuple[str, ...], Tensor]:
        return {}

    @torch.inference_mode(False)
    def embed_text(self, names: Sequence[str]) -> Tensor:
        own, key = self.frozen(), tuple(names)
        if key not in own._embedded:
            own._embedded[key] = own._embed_once_ever(key) if own.has_identity else own._embed(key)
        return own._embedded[key].to(self.device)

    def _embed_once_ever(self, names: tuple[str, ...]) -> Tensor:
        """A vocabulary takes seconds, and so does loading the text tower for a single name."""
        identity = ["text", self.identity(), self.device.type, self.dtype, names]
        if found := kept.recall(identity):
            return found["embeddings"].clone()
        embeddings = self._embed(names)
        kept.keep(identity, {"embeddings": embeddings.cpu()})
        return embeddings

    @torch.no_grad()
    def _embed(self, names: Sequence[str]) -> Tensor:
        net = self.net
        prompts = [template.format(name) for name in names for template in TEMPLATES]
        sentences = []
        with torch.autocast(self.device.type, enabled=False):
            for tokens in self._tokenizer(prompts).split(128):
                ends = tokens.argmax(dim=1)
                # Attention is causal, so the padding after the longest prompt changes nothing.
                length = int(ends.max()) + 1
                x = net.token_embedding(tokens[:, :length].to(self.device))
                x = x + net.positional_embedding[:length]
                x = net.transformer(x, attn_mask=net.attn_mask[:length, :length])
                sentences.append(net.ln_final(x[torch.arange(len(x)), ends]) @ net.text_projection)
        each = F.normalize(torch.cat(sentences).float(), dim=-1)
        return F.normalize(each.unflatten(0, (len(names), -1)).mean(dim=1), dim=-1)
