"""pytorch_model.bin, without PyTorch. tests/interop has files that PyTorch itself wrote."""

import contextlib
import os
import random
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pytorch_files import View, as_pytorch, saved, whole
from safetensors.numpy import load_file

from bert.checkpoints.layout import check_not_in_model
from bert.checkpoints.loading import open_checkpoint
from bert.checkpoints.weights import open_weights
from bert.errors import UserError

VALUES = np.arange(24, dtype=np.float32) / 4
GRID = VALUES.reshape(4, 6)
CASES = {
    "plain": (View(VALUES, 0, (4, 6), (6, 1)), GRID),
    "transposed": (View(VALUES, 0, (6, 4), (1, 6)), GRID.T),
    "sliced": (View(VALUES, 7, (2, 3), (12, 2)), GRID[1::2, 1::2]),
    "expanded": (View(VALUES, 2, (2, 3), (0, 1)), np.tile(VALUES[2:5], (2, 1))),
    "scalar": (View(VALUES, 23, (), ()), VALUES[23]),
    "empty": (View(VALUES, 24, (0, 3), (3, 1)), np.zeros((0, 3))),
    "float16": (whole(GRID.astype("float16")), GRID),
    "bfloat16": (whole(GRID.astype("bfloat16")), GRID),
}
STATE = {name: view for name, (view, _) in CASES.items()}
layouts = pytest.mark.parametrize("zipped", [True, False])


def opened(folder, data):
    (folder / "pytorch_model.bin").write_bytes(data)
    return open_weights(str(folder))


def mutated(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 5])):
        at, other = (generator.randrange(len(data) + 1) for _ in range(2))
        size = generator.choice([1, 1, 1, 2, 4, 8, 40])
        new = [generator.randbytes(size), b"\xff" * size, bytes(size), data[other : other + size]]
        end = generator.choice([at + size] * 12 + [at, at + 2 * size, len(data)])
        data[at:end] = generator.choice(new)
    return data


@layouts
@pytest.mark.parametrize("protocol", [2, 4])
def test_views_and_types(tmp_path, zipped, protocol):
    stored = opened(tmp_path, saved(STATE | {"ids": whole(np.arange(3))}, zipped, protocol))
    (tmp_path / "pytorch_model.bin").unlink()
    for name, (_, expected) in CASES.items():
        assert stored.shapes[name] == expected.shape
        assert_array_equal(stored.read(name).astype(float), expected)
    with pytest.raises(UserError, match="ids has type int64"):
        stored.read("ids")


@pytest.mark.parametrize(("shards", "zipped"), [(1, True), (3, False)])
def test_a_folder_opens_as_with_safetensors(models, tmp_path, shards, zipped):
    as_pytorch(folder := shutil.copytree(models / "reviews", tmp_path / "model"), shards, zipped)
    expected, actual = open_checkpoint(models / "reviews"), open_checkpoint(folder)
    assert (actual.head, actual.shapes) == (expected.head, expected.shapes)
    for name in expected.shapes:
        assert_array_equal(actual.read(name), expected.read(name))
    with pytest.raises(UserError, match="belongs to a model"):
        check_not_in_model(str(next(folder.glob("*.bin"))))


def test_tied_weights_are_not_called_unused(models, tmp_path):
    folder = shutil.copytree(models / "pretrained", tmp_path / "model")
    state = {name: whole(array) for name, array in load_file(folder / "model.safetensors").items()}
    state["cls.predictions.decoder.weight"] = state["bert.embeddings.word_embeddings.weight"]
    state["cls.predictions.decoder.bias"] = state["cls.predictions.bias"]
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(saved(state))
    checkpoint = open_checkpoint(folder)
    assert checkpoint.unused == ()
    assert_array_equal(checkpoint.read("masked_lm/bias"), state["cls.predictions.bias"].storage)


def test_a_file_that_is_named_is_read_or_refused(models, small_model, tmp_path):
    expected = open_checkpoint(models / "reviews")
    as_pytorch(folder := shutil.copytree(models / "reviews", tmp_path / "model"))
    shutil.copytree(small_model, folder, dirs_exist_ok=True)  # a TensorFlow checkpoint
    assert open_checkpoint(folder).head != expected.head
    assert open_checkpoint(folder / "pytorch_model.bin").head == expected.head
    shutil.copy(f"{expected.folder}/model.safetensors", folder)
    with pytest.raises(UserError, match=r"not read while model\.safetensors is beside it"):
        open_checkpoint(folder / "pytorch_model.bin")


def test_other_weights_come_first(models, small_model, tmp_path):
    for source in small_model, models / "encoder":
        folder = shutil.copytree(source, tmp_path / source.name)
        (folder / "pytorch_model.bin").write_bytes(b"never opened")
        assert open_checkpoint(folder).shapes


@layouts
@pytest.mark.parametrize("protocol", [2, 4])
def test_another_callable_is_refused_by_name_and_not_run(tmp_path, zipped, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(UserError, match=r'names "\w+\.mkdir".*no code runs'):
        opened(tmp_path, saved(STATE | {"extra": MakesFolder()}, zipped, protocol))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x80\x02(ios\ngetcwd\n.", "instruction INST"),
        (b"\x80\x02\x82\x01.", "instruction EXT1"),
        (b"\x80\x02ccollections\nOrderedDict\n}b.", "instruction BUILD"),
        (b"\x80\x02}K\x01\x85K\x01s.", "key of type tuple"),
        (b"\x80\x02X\xff\xff\xff\x7f.", "damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "torch.save did not write it"),
        (b"", "damaged"),
    ],
)
def test_other_pickles(tmp_path, data, message):
    with pytest.raises(UserError, match=message):
        opened(tmp_path, data)


@layouts
@pytest.mark.parametrize(
    "view",
    [
        (1, (24,), (1,)),
        (0, (13,), (2,)),
        (-1, (1,), (1,)),
        (5, (2,), (-1,)),
        (0, (2**20, 2**20), (0, 0)),
        (0, (2**40, 0), (1, 1)),
        (0, (2, 2), (1,)),
        (0, (2.0,), (1,)),
    ],
)
def test_a_view_is_checked_on_opening(tmp_path, zipped, view):
    with pytest.raises(UserError, match="damaged"):
        opened(tmp_path, saved({"weight": View(VALUES, *view)}, zipped))


@layouts
@pytest.mark.parametrize(("shape", "strides"), [((10_000,), (1,)), ((2,), (9_999,))])
def test_shared_storage_cannot_multiply_a_file_without_limit(tmp_path, zipped, shape, strides):
    view = View(np.ones(10_000, np.float32), 0, shape, strides)
    assert len(opened(tmp_path, saved({str(n): view for n in range(12)}, zipped)).shapes) == 12
    with pytest.raises(UserError, match="more values than are stored"):
        opened(tmp_path, saved({str(n): view for n in range(100)}, zipped))


def test_a_compressed_file_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "pytorch_model.bin", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", bytes(10_000))
    with pytest.raises(UserError, match="is compressed"):
        open_weights(str(tmp_path))


def test_a_small_view_does_not_load_its_whole_storage(tmp_path):
    data = saved({"weight": View(np.ones(2_000_000, np.float32), 5, (3,), (1,))})
    tracemalloc.start()
    values, peak = opened(tmp_path, data).read("weight"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert values.tolist() == [1, 1, 1]
    assert peak < len(data) / 2


@layouts
def test_a_mutated_file_is_read_right_or_refused(tmp_path, zipped):
    """The older layout has no checksums, so there a changed value goes unnoticed."""
    data, generator, read = saved(STATE, zipped), random.Random(0), 0
    for _ in range(300):
        with contextlib.suppress(UserError):
            stored = opened(tmp_path, mutated(data, generator))
            arrays = {name: stored.read(name) for name in stored.shapes}
            assert {name: array.shape for name, array in arrays.items()} == stored.shapes
            for name, (_, expected) in CASES.items() if zipped else ():
                assert np.array_equal(arrays[name].astype(float), expected)
            read += 1
    assert 0 < read < 150
