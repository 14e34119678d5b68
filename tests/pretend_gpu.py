"""A GPU for machines that have none. It computes on the CPU, and keeps to CUDA's rules of place.

Torch's fake tensors have no values, and the methods decide by values. Here a tensor counts as on
the GPU if its storage has a mark, which its views share.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_GPU, _CPU = torch.device("cuda", 0), torch.device("cpu")
_FACTS = {Tensor.device: (_CPU, _GPU), Tensor.is_cpu: (True, False), Tensor.is_cuda: (False, True)}
_INDEXING = "__getitem__", "__setitem__"


def on_gpu(tensor):
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "pretended")


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__" and func.__self__ in _FACTS:
            return _FACTS[func.__self__][on_gpu(args[0])]
        if name in ("to", "cpu", "cuda"):
            return _moved(name, *args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        there = any(map(on_gpu, tensors))
        if there and not kwargs.get("force"):
            _check(name, tensors)
        if kwargs.get("device") is not None and name != "_parse_to":
            wanted, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", _CPU
            made = func(*args, **kwargs)
            return _placed(made.clone() if wanted != there else made, wanted)
        made = func(*args, **kwargs)
        # A gradient is made out of sight, and is marked when it is asked for.
        return made if name == "copy_" else _placed(made, there)


def _check(name, tensors):
    if name in ("numpy", "__array__"):
        raise TypeError("A tensor on the GPU cannot become an array.")
    if name in _INDEXING and on_gpu(tensors[0]):  # Its indices may be anywhere.
        tensors = [each for each in tensors if each.is_floating_point() or each.is_complex()]
    if name not in ("copy_", "__set__", "_has_compatible_shallow_copy_type") and any(
        each.ndim and not on_gpu(each) for each in tensors
    ):
        raise RuntimeError(f"{name} was given tensors on two devices.")


def _moved(name, tensor, *args, **kwargs):
    like = next((each for each in args if isinstance(each, Tensor)), None)
    device, dtype, _, layout = (
        torch._C._nn._parse_to(*args, **kwargs) if name == "to" else [None] * 4
    )
    if name != "to":
        wanted = name == "cuda"
    elif like is not None:
        wanted = on_gpu(like)
    else:
        wanted = device.type == "cuda" if device else on_gpu(tensor)
    layout = layout or torch.preserve_format
    made = tensor.to(dtype or tensor.dtype, copy=wanted != on_gpu(tensor), memory_format=layout)
    return _placed(made, wanted)


def _placed(made, there):
    for each in tree_leaves(made) if there else ():
        if isinstance(each, Tensor):
            each.untyped_storage().pretended = True
    return made
