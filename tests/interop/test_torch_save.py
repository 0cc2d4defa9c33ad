"""Files that `torch.save` wrote."""

import argparse

import pytest
from numpy.testing import assert_array_equal

from bert.checkpoints.weights import open_weights
from bert.errors import UserError

pytestmark = [pytest.mark.interop, pytest.mark.parametrize("zipped", [True, False])]


def opened(folder, state, zipped, **settings):
    import torch

    path = folder / "pytorch_model.bin"
    torch.save(state, path, _use_new_zipfile_serialization=zipped, **settings)
    return open_weights(str(folder))


@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_of_every_kind(tmp_path, zipped, protocol):
    import torch

    torch.manual_seed(0)
    block = torch.randn(5, 6, 7)
    state = torch.nn.Sequential(*(torch.nn.Linear(3, 2) for _ in range(150))).state_dict()
    state |= {
        "block": block,
        "tied": block,
        "turned": block.permute(2, 0, 1),
        "one": block[1, 2, 3],
    }
    state |= {"part": block[1::2, 2:, 3], "none": block[5:], "wide": block[0, 0].expand(3, 7)}
    state |= {str(kind): block.to(kind)[1].T for kind in (torch.half, torch.bfloat16, torch.double)}
    state |= {"parameter": torch.nn.Parameter(block + 1)}
    others = {"ids": torch.arange(9).expand(1, -1), "epoch": 3}
    stored = opened(tmp_path, state | others, zipped, pickle_protocol=protocol)
    assert stored.shapes == {name: t.shape for name, t in state.items()} | {"ids": (1, 9)}
    for name, tensor in state.items():
        assert_array_equal(stored.read(name).astype(float), tensor.detach().double().numpy())


def test_a_state_dict_saved_without_checksums(tmp_path, zipped):
    import torch
    from torch.utils.serialization import config

    layer = torch.nn.Linear(3, 2)
    with config.patch({"save.compute_crc32": False}):
        stored = opened(tmp_path, layer.state_dict(), zipped)
    assert_array_equal(stored.read("weight"), layer.weight.detach().numpy())


def test_anything_else_is_refused(tmp_path, zipped):
    import torch

    for state, message in [
        (torch.nn.Linear(3, 2), r"torch\.nn\.modules\.linear\.Linear"),
        ({"arguments": argparse.Namespace()}, r"argparse\.Namespace"),
        ({"weight": torch.eye(2).to_sparse()}, "_rebuild_sparse_tensor"),
        ({"weight": torch.eye(2)._neg_view()}, "flags that change its values"),
    ]:
        with pytest.raises(UserError, match=message):
            opened(tmp_path, state, zipped)
