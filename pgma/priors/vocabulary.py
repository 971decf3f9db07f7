"""Everyday things and backgrounds, which a name is contrasted with."""

import torch
from torch import Tensor

from pgma.maps import widen
from pgma.needs import Need, Step, Text, Words

_BACKGROUNDS = """
sky, cloud, sea, river, lake, sand, snow, grass, field, soil, rock, mountain, forest, tree, bush,
leaves, road, pavement, gravel, railway track, runway, platform, bridge, fence, railing, building,
house, roof, wall, brick wall, ceiling, floor, wooden floor, tiles, carpet, window, door, stairs,
curtain, blanket, shadow, dark background, white background, blurry background, harbour
"""
_THINGS = """
person, dog, cat, horse, cow, sheep, pig, deer, bear, elephant, giraffe, zebra, monkey, rabbit,
bird, fish, insect, lizard, car, truck, bus, train, tractor, bicycle, motorcycle, boat, airplane,
pram, street lamp, pole, traffic light, sign, hydrant, bench, tent, flag, statue, chair, sofa,
bed, table, desk, shelf, cabinet, counter, fireplace, lamp, mirror, painting, pillow, towel,
toilet, sink, bathtub, oven, fridge, television, laptop, keyboard, phone, camera, loudspeaker,
clock, book, paper, box, basket, bin, bag, suitcase, umbrella, toy, ball, kite, skis, surfboard,
skateboard, racket, guitar, tool, machine, cable, bottle, can, cup, drinking glass, bowl, plate,
pan, cutlery, vase, candle, flower, houseplant, fruit, vegetable, bread, cake, pizza, meat
"""
VOCABULARY = tuple(" ".join(word.split()) for word in f"{_BACKGROUNDS},{_THINGS}".split(","))

# Above this cosine a word is another name for the target, and would split its vote.
SYNONYM_COSINE = 0.94
CLIP_LOGIT_SCALE = 100.0


def with_rivals(text: Tensor, words: Tensor) -> Tensor:
    """The (B, C) target, then the (B, V, C) words with its near-synonyms zeroed: (B, 1 + V, C)."""
    return torch.cat([text[:, None], words * _rivals(text, words)[..., None]], dim=1)


def _rivals(text: Tensor, words: Tensor) -> Tensor:
    return widen((words * text[:, None]).sum(dim=-1) < SYNONYM_COSINE)


def rival_cosines(vectors: Need) -> Step:
    """The `word_cosines` of (B, h, w, C) vectors `with_rivals`. Targets share the vocabulary's."""
    words = Words(VOCABULARY)
    shared = Step(word_cosines, vectors, words)
    return Step(_name_first, vectors, Text(), shared, Step(_rivals, Text(), words))


def _name_first(vectors: Tensor, text: Tensor, cosines: Tensor, rivals: Tensor) -> Tensor:
    own = word_cosines(vectors, text[:, None])
    return torch.cat([own, cosines * rivals[:, None, None]], dim=-1)


def word_cosines(vectors: Tensor, classes: Tensor) -> Tensor:
    """Cosines of (B, ..., C) unit vectors with (B, N, C) embeddings: (B, ..., N)."""
    # CLIP's cosines differ in the second decimal, which 16 bits would round away.
    with torch.autocast(vectors.device.type, enabled=False):
        return (widen(vectors).flatten(1, -2) @ classes.mT).unflatten(1, vectors.shape[1:-1])


def target_probability(cosines: Tensor) -> Tensor:
    """The target's share of a softmax over it and its rivals, which are the last axis."""
    return (cosines * CLIP_LOGIT_SCALE).softmax(dim=-1)[..., 0]
