"""Loads a model in four bits with bitsandbytes, and keeps that package out of every other run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from peft import import_utils
from transformers import BitsAndBytesConfig
from transformers.utils.import_utils import is_bitsandbytes_available

from sparring.errors import UsageError


def loading_arguments(device: str, dtype: torch.dtype) -> dict[str, Any]:
    if not find_spec("bitsandbytes"):
        raise UsageError("--load-in-4bit needs its package: pip install bitsandbytes")
    config = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )
    where = "cpu" if device == "cpu" else torch.cuda.current_device()
    return {"quantization_config": config, "device_map": {"": where}}


def kept_trainable(model: Any) -> Any:
    """On a CPU with AVX-512 BF16, bitsandbytes repacks the weights at the first evaluation.

    The kernel that it uses from then on passes no gradient back, so training would go wrong.
    """
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model


def _forget_availability() -> None:
    import_utils.is_bnb_available.cache_clear()
    import_utils.is_bnb_4bit_available.cache_clear()
    is_bitsandbytes_available.cache_clear()


@contextmanager
def bitsandbytes_only_if_in_use() -> Iterator[None]:
    """Hides bitsandbytes from PEFT and TRL, which import it whenever it is installed.

    That import asks the Hub for a kernel, and warns if it gets none. A quantised model has
    imported the package already.
    """
    if "bitsandbytes" in sys.modules:
        yield
        return
    sys.modules["bitsandbytes"] = None  # type: ignore[assignment]
    _forget_availability()
    try:
        yield
    finally:
        del sys.modules["bitsandbytes"]
        _forget_availability()
