"""This module fits a run to its device. That decides how a batch is computed, and never which batch it is."""

import ctypes
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from accelerate.utils.memory import should_reduce_batch_size
from transformers import PreTrainedModel

from hf_batching.errors import InputError
from hf_batching.training.heads import Heads
from hf_batching.training.shapes import trial_batch

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": None}
SAVE_MEMORY = "Free the device, lower --block-size, or add `activation_checkpointing: true` to --config."

_MOST_EAGER = 512  # Eager attention's memory grows with the square of a row's length.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # These are two of glibc's options for mallopt.


def prepare(model: PreTrainedModel, device: torch.device, block_size: int, config: dict[str, Any]) -> str:
    """Move the model to the device, make it as fast there as it can be, and return the precision to run it in.

    `config` has the user's TrainingArguments, which may ask for a precision or rule one out.
    """
    with refusing_lack_of_memory(lambda: "The model's weights alone don't fit. Free the device."):
        model.to(device)
    if device.type == "cpu":
        keep_freed_memory()
    asked = next((name for name in ("bf16", "fp16") if config.get(name)), None)
    precision = asked or fastest_precision(device)
    if precision == "fp32" or not config.get(precision, True):
        return "fp32"
    if not _runs(model, precision):
        if asked:
            raise InputError(f"This model can't run in {asked} on this device. Drop that from --config.")
        return "fp32"
    # Without AMX, torch's fused attention takes three times as long in bf16 as plain matrix products do.
    if device.type == "cpu" and block_size <= _MOST_EAGER and not _cpu_has("amx_tile"):
        usual = model.config._attn_implementation
        with suppress(ValueError, ImportError):  # The model doesn't take it.
            model.set_attn_implementation("eager")
        if not _runs(model, precision):
            model.set_attn_implementation(usual)
    return precision


def fastest_precision(device: torch.device) -> str:
    """Return the precision that the hardware has instructions for. An emulated one is slower than fp32."""
    if device.type == "cpu":
        return "bf16" if _cpu_has("avx512_bf16") or _cpu_has("amx_tile") else "fp32"
    if device.type not in ("cuda", "xpu"):
        return "fp32"
    if torch.get_device_module(device).is_bf16_supported(including_emulation=False):
        return "bf16"
    return "fp16" if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 7 else "fp32"


def is_out_of_memory(error: RuntimeError) -> bool:
    """torch has a class only for its own allocator's failure. CUDA, cuBLAS, cuDNN and MPS each have their words."""
    is_named = re.search(r"out of memory|ALLOC(ATION)?_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError) or bool(is_named) or should_reduce_batch_size(error)


@contextmanager
def refusing_lack_of_memory(advise: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"Out of memory. {advise()}") from None


def _cpu_has(feature: str) -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get(feature))
    return getattr(torch.cpu, f"_is_{feature}_supported")()  # Older releases of torch have only these.


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32")


def _runs(model: PreTrainedModel, precision: str) -> bool:
    with suppress(RuntimeError), torch.no_grad(), autocast(model.device, precision):
        return bool(Heads(model).predict(model.eval(), trial_batch(model, 2, 8)).logits.isfinite().all())
    return False


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the kernel, from which every step would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)
