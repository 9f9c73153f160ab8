"""Two ways to run a small model faster on a CPU: packed weights, and two threads.

oneDNN rearranges a weight matrix for every product, unless it is given one that is packed already,
which suits a model whose own weights are frozen. Only matrix products use bf16. The adapter's
weights, the residual stream and the norms stay in fp32.

A small model's operations are too short to share among cores: the cores spend their time passing
activations to each other. Two threads that each take whole sequences do not, and torch releases
Python's lock while it computes. More than two would queue for that lock.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property, partial
from threading import Barrier
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from peft.tuners import lora

# A packed model holds its weights three times, so a large one is left as it is.
MAX_PARAMETERS = 10**9

_TYPICAL_ROWS = 128


def cpu_has_bf16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


class _PackedWeight:
    def __init__(self, weight: torch.Tensor, dtype: torch.dtype, is_head: bool) -> None:
        self._weight, self.dtype, self.is_head = weight.detach(), dtype, is_head

    def _packed(self, weight: torch.Tensor) -> Any:
        matrix = weight.to(self.dtype).contiguous()
        return torch.ops.mkldnn._reorder_linear_weight(matrix, _TYPICAL_ROWS)

    @cached_property
    def forward(self) -> Any:
        return self._packed(self._weight)

    @cached_property
    def backward(self) -> Any:
        return self._packed(self._weight.T)

    def product(self, rows: torch.Tensor, packed: Any) -> torch.Tensor:
        result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
            rows, packed, None, "none", [], ""
        )
        return result


# What each packed layer but the head gives in one forward pass, in the order of the calls.
_outputs: ContextVar[list[torch.Tensor] | None] = ContextVar("outputs", default=None)


@contextmanager
def layer_outputs(outputs: list[torch.Tensor] | None) -> Iterator[None]:
    """A pass without gradients adds to the list. One with them takes its products from it."""
    token = _outputs.set(outputs)
    try:
        yield
    finally:
        _outputs.reset(token)


class _Linear(torch.autograd.Function):
    """`rows @ (weight + scale * up @ down).T`. With no adapter, `down` and `up` are None."""

    @staticmethod
    def forward(
        ctx: Any, rows: Any, weight: _PackedWeight, down: Any, up: Any, scale: float, known: Any
    ) -> Any:
        rows, low = rows.to(weight.dtype), None
        result = weight.product(rows, weight.forward) if known is None else known.clone()
        if down is not None:
            down, up = down.to(weight.dtype), up.to(weight.dtype)
            low = (rows @ down.T).mul_(scale)
            if known is None:
                result.addmm_(low, up.T)
        ctx.weight, ctx.scale = weight, scale
        ctx.save_for_backward(rows, low, down, up)
        return result.float()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        """Autograd brings each result back to its input's type."""
        rows, low, down, up = ctx.saved_tensors
        gradient = gradient.to(ctx.weight.dtype)
        to_rows = ctx.weight.product(gradient, ctx.weight.backward)
        if down is None:
            return to_rows, None, None, None, None, None
        to_low = (gradient @ up).mul_(ctx.scale)
        to_down, to_up = to_low.T @ rows, (low.T @ gradient).T
        return to_rows.addmm_(to_low, down), None, to_down, to_up, None, None


_WEIGHTS: WeakKeyDictionary[torch.nn.Module, _PackedWeight] = WeakKeyDictionary()


def pack(model: Any, dtype: torch.dtype) -> None:
    """Have `packed_layers` multiply in `dtype`. The model's own weights must not change after."""
    if torch.backends.mkldnn.is_available() and model.num_parameters() <= MAX_PARAMETERS:
        head = model.get_output_embeddings()
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                _WEIGHTS[module] = _PackedWeight(module.weight, dtype, module is head)


def product_dtype(model: Any) -> torch.dtype:
    packed = _WEIGHTS.get(model.get_output_embeddings())
    return packed.dtype if packed else model.dtype


def _forward(base: Any, down: Any, up: Any, scale: float, inputs: torch.Tensor) -> Any:
    rows, weight = inputs.flatten(0, -2), _WEIGHTS[base]
    outputs = None if weight.is_head else _outputs.get()
    if torch.is_grad_enabled():
        known = outputs.pop(0) if outputs else None
        result = _Linear.apply(rows, weight, down, up, scale, known)  # type: ignore[no-untyped-call]
    else:  # Fewer calls, which matters when there are few rows.
        result = weight.product(rows.to(weight.dtype), weight.forward).float()
        if down is not None:
            result.addmm_(torch.nn.functional.linear(rows, down), up.T, alpha=scale)
        if outputs is not None:
            outputs.append(result.to(weight.dtype))
    return (result if base.bias is None else result + base.bias).unflatten(0, inputs.shape[:-1])


def _plain_adapter(layer: lora.Linear) -> tuple[Any, Any, float] | None:
    """The active adapter's matrices and scale, unless the layer needs PEFT's own code."""
    if (
        layer.base_layer not in _WEIGHTS
        or layer.disable_adapters
        or len(layer.active_adapters) != 1
    ):
        return None
    (name,) = layer.active_adapters
    if name not in layer.lora_A or name in layer.lora_variant or layer.lora_bias[name]:
        return None
    return layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name]


@contextmanager
def packed_layers(model: Any) -> Iterator[None]:
    """Within it, the layers that `pack` was given use their packed weights."""
    changed = []
    for module in model.modules():
        if module in _WEIGHTS:
            changed.append((module, partial(_forward, module, None, None, 0.0)))
        elif isinstance(module, lora.Linear) and (matrices := _plain_adapter(module)):
            changed.append((module, partial(_forward, module.base_layer, *matrices)))
    for module, forward in changed:
        vars(module)["forward"] = forward
    try:
        yield
    finally:
        for module, _ in changed:
            del vars(module)["forward"]


Item = TypeVar("Item")
Result = TypeVar("Result")

LANES = 2


@cache
def _pool(cores: int) -> ThreadPoolExecutor:
    ready = Barrier(LANES)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # The first call in a thread sets it from the global number.
        torch.set_num_threads(cores // LANES)
        ready.wait()

    pool = ThreadPoolExecutor(LANES, "sparring-model")
    list(pool.map(take_share, range(LANES)))
    torch.set_num_threads(cores)  # For the threads that are started later.
    return pool


def in_lanes(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The results, in the items' order. The caller's gradient mode applies to the work."""
    cores = torch.get_num_threads()
    if cores < LANES or len(items) < LANES:
        return list(map(work, items))
    is_inference, has_gradient = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def as_caller(item: Item) -> Result:
        with torch.inference_mode(is_inference), torch.set_grad_enabled(has_gradient):
            return work(item)

    return list(_pool(cores).map(as_caller, items))


def lanes() -> int:
    return min(LANES, torch.get_num_threads())
