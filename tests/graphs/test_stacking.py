import numpy as np
import pytest
import torch

from hf_batching import pad_attention_bias, pad_stack


@pytest.mark.parametrize("rank", range(5))
def test_pad_stack_equals_numpys_pad(rank):
    random = np.random.default_rng(rank)
    arrays = [np.asarray(random.integers(9, size=random.integers(1, 4, rank))) for _ in range(5)]
    most = np.max([array.shape for array in arrays], axis=0)
    padded = [np.pad(a + 2, [(0, n) for n in most - a.shape], constant_values=-1) if rank else a + 2 for a in arrays]
    assert pad_stack(arrays, fill=-1, shift=2).tolist() == np.stack(padded).tolist()


def test_dtypes_and_devices():
    assert pad_stack([[], [[1, 2]]]).tolist() == [[[0, 0]], [[1, 2]]] and pad_stack([[], [1]]).dtype == torch.int64
    assert pad_stack([np.array([255], np.uint8)], shift=1).tolist() == [[256]]
    assert pad_stack([np.array([65535], np.uint16)], shift=1).tolist() == [[65536]]
    assert pad_stack([[True], [True, True]]).dtype == torch.bool
    assert pad_stack([torch.ones(1, device="meta", dtype=torch.float16)], shift=1).dtype == torch.float16


def test_bad_shapes():
    with pytest.raises(ValueError, match=r"Row 0 has the shape \[1\]"):
        pad_stack([[1], [[1]]])
    with pytest.raises(ValueError, match="square"):
        pad_attention_bias([torch.ones(2, 3)])


@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.numpy, torch.Tensor.tolist])
@pytest.mark.parametrize("more", [(), (3,)])
def test_rows_of_one_kind_equal_pad_sequence(form, more):
    rows = [torch.randint(9, (size, *more), generator=torch.Generator().manual_seed(size)) for size in (3, 1, 5, 2)]
    expected = torch.nn.utils.rnn.pad_sequence([row + 1 for row in rows], True, -1)
    assert torch.equal(pad_stack(map(form, rows), fill=-1, shift=1), expected)


def test_gradients_pass():
    rows = [torch.ones(size, requires_grad=True) for size in (2, 1)]
    (pad_stack(rows) * torch.tensor([[1, 2], [3, 4]])).sum().backward()
    assert [row.grad.tolist() for row in rows] == [[1, 2], [3]]
