"""The dtypes that only newer releases of torch have."""

import pytest
import torch
from program import convert


@pytest.mark.parametrize("dtype", [torch.bcomplex32, torch.float8_e5m3fnu], ids=str)
def test_a_tensor_keeps_its_dtype_and_its_bytes(dtype, tmp_path):
    data = torch.arange(48, dtype=torch.uint8).reshape(3, 16)
    torch.save({"a.weight": data.view(dtype)}, tmp_path / "in.pt")
    found = torch.load(convert(tmp_path / "in.pt", tmp_path / "out", "--to", "torch") / "model.pt")["a.weight"]
    assert found.dtype == dtype and torch.equal(found.view(torch.uint8), data)
