import pytest
import torch

from care_eval.models.split import BandedLinear, band_if_exact


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("vocabulary", [7, 512, 1025, 5000])
@torch.inference_mode()
def test_a_banded_head_gives_the_plain_heads_bits(vocabulary, bias):
    torch.manual_seed(0)
    head, rows = torch.nn.Linear(96, vocabulary, bias).requires_grad_(False), torch.randn(2, 37, 96)
    expected = head(rows)
    torch.testing.assert_close(BandedLinear.forward(head, rows), expected)
    band_if_exact(head)
    assert torch.equal(head(rows), expected)


def test_a_blas_that_rounds_bands_otherwise_keeps_the_plain_head(monkeypatch):
    head = torch.nn.Linear(8, 2000).requires_grad_(False)
    monkeypatch.setattr(BandedLinear, "forward", lambda self, rows: torch.nn.Linear.forward(self, rows) + 1e-6)
    band_if_exact(head)
    assert type(head) is torch.nn.Linear
