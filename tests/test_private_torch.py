"""The private parts of torch that have no public equal. Each test names the file to change when its part goes."""

import re

import pytest
import torch
from support import ROOT

PACKING = ["_convolution_pointwise", "_reorder_convolution_weight", "_reorder_linear_weight"]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_still_has_its_linear():
    assert hasattr(torch.ops.mkldnn, "_linear_pointwise"), "models/ops/products.py must fall back on F.linear"
    rows, weight, bias = torch.randn(5, 3), torch.randn(4, 3), torch.randn(4)
    result = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    assert torch.allclose(result, rows @ weight.T + bias, atol=1e-5), "models/ops/products.py calls it wrongly"


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("name", PACKING)
def test_onednn_still_takes_packed_weights(name):
    assert hasattr(torch.ops.mkldnn, name), "models/ops/frozen.py and products.py must give it the plain weights"


def test_many_tensors_can_still_be_copied_in_one_call():
    assert hasattr(torch, "_foreach_copy_"), "training/optimizer.py must copy the summed gradients another way"
    targets = [torch.zeros(2), torch.zeros(3)]
    torch._foreach_copy_(targets, [torch.ones(2), torch.ones(3)])
    assert torch.cat(targets).sum() == 5, "training/optimizer.py calls it wrongly"


@pytest.mark.parametrize(("found_inf", "moment"), [(0.0, 0.1 * 8 / 4), (1.0, 0.0)])
def test_the_fused_adamw_still_reads_its_scale_and_its_skip_from_attributes(found_inf, moment):
    weight = torch.zeros(1, requires_grad=True)
    weight.grad = torch.full((1,), 8.0)
    adam = torch.optim.AdamW([weight], fused=True)
    adam.grad_scale, adam.found_inf = torch.tensor(4.0), torch.tensor(found_inf)
    adam.step()
    assert adam.state[weight]["exp_avg"].item() == pytest.approx(moment), (
        "training/optimizer.py clips, unscales and skips through `grad_scale` and `found_inf`"
    )


def test_no_other_private_name_of_torch_is_used():
    code = "\n".join(path.read_text() for path in ROOT.glob("vocoderlib/**/*.py"))
    used = set(re.findall(r"(?<![\w\"])torch(?:\.\w+)*?\._(?!_)\w+", code))
    assert used == {"torch._foreach_copy_", *(f"torch.ops.mkldnn.{name}" for name in ["_linear_pointwise", *PACKING])}
