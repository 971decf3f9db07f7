import pytest
import torch

from pgma.priors import MutualPrior, NearestPrior, pieces


@pytest.mark.parametrize(("prior", "maps"), [(NearestPrior, 2), (MutualPrior, 1)])
def test_an_affinity_in_pieces_gives_what_it_does_whole(prior, maps, monkeypatch):
    inputs = torch.rand(2, 5, 4, 3, 4, 5), *torch.rand(maps, 2, 3, 4, 5)
    whole = prior(layer="any")(*inputs)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1500)
    assert torch.allclose(prior(layer="any")(*inputs), whole, atol=1e-6)
