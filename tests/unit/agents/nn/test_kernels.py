"""The optimized kernels are equivalent to PyTorch's."""

from types import SimpleNamespace

import torch
from torch.testing import assert_close

from refgame.agents.nn import kernels
from refgame.agents.nn.kernels import Dropout, apply_linear


@torch.no_grad()
def test_large_linear_layer_equals_pytorch():
    inputs = torch.randn(3, 50, 100)
    weight = torch.randn(400, 100)
    bias = torch.randn(400)
    expected = torch.nn.functional.linear(inputs, weight, bias)
    assert_close(apply_linear(inputs, weight, bias), expected, atol=3e-4, rtol=1e-4)


@torch.no_grad()
def test_large_linear_layer_works_without_the_private_onednn_operator(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    monkeypatch.setattr(kernels, "_has_onednn", kernels._has_onednn.__wrapped__)  # bypasses its cache
    inputs = torch.randn(10_000, 8)
    weight = torch.randn(100, 8)
    assert torch.allclose(apply_linear(inputs, weight), inputs @ weight.T, atol=1e-5)


def test_dropout_zeroes_each_unit_at_its_rate_and_preserves_the_mean():
    torch.manual_seed(0)
    outputs = Dropout(0.3)(torch.ones(50_001, 8))
    assert_close((outputs == 0).float().mean(0), torch.full([8], 0.3), atol=0.01, rtol=1e-4)
    assert_close(outputs.unique(), torch.tensor([0, 1 / 0.7]), atol=3e-4, rtol=1e-4)


def test_dropout_is_the_identity_in_eval_mode():
    assert torch.equal(Dropout(0.3).eval()(torch.ones(100)), torch.ones(100))
