"""Samples with vLLM: an engine on the training GPU, or a server on other GPUs.

TRL starts the engine or reaches the server, and copies the weights into it. Its own `generate`
waits for a whole batch. Here each episode sends its prompts when it is ready, and the engine
batches whatever it holds, so that a slow episode or a slow grade holds up no other.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from trl.generation import vllm_generation

from sparring.client.inference.sampling import Completion
from sparring.client.parallel import in_parallel
from sparring.client.policies.base import Failure, Reply, Request
from sparring.client.policies.local import LocalPolicy
from sparring.credentials import redacted, secrets_in
from sparring.errors import SparringError, UsageError
from sparring.training import processes
from sparring.training.algorithms.settings import GrpoSettings

# The least that the engine may decode at once. It is vLLM's own default.
MIN_SEQUENCES = 256
# vLLM's word for the model's whole context, or as much of it as the memory holds.
_FITTED_CONTEXT = -1
_TOKENS_PER_ENGINE_STEP = 4096
# A fast tokenizer may not be shared between threads.
_TOKENIZER = threading.Lock()

SamplingFields = dict[str, Any]


def check_vllm(settings: GrpoSettings) -> None:
    if settings.vllm_server_url and not settings.vllm:
        raise UsageError("vllm_server_url needs --vllm")
    if settings.vllm and not find_spec("vllm"):
        raise UsageError("--vllm needs its package: pip install 'sparring[vllm]'")


def _completion(tokens: Sequence[int], log_probs: Sequence[Sequence[float | None]]) -> Completion:
    """Each position lists only the sampled token's log-probability, which is None if not finite."""
    chosen = [at[0] for at in log_probs]
    if None in chosen:
        raise SparringError("vLLM's logits are not finite: try --dtype bfloat16 or float32")
    return Completion(list(tokens), [float(value or 0.0) for value in chosen])


class _Colocated:
    """Steps an engine in this process from one thread, while any number of others wait on it."""

    def __init__(self, llm: Any, device: torch.device) -> None:
        self._engine, self._device = llm.llm_engine, device
        self.context_tokens: int = llm.model_config.max_model_len
        # None tells the thread to end.
        self._arrivals: SimpleQueue[tuple[list[int], Any, Future[Any]] | None] = SimpleQueue()
        self._waiting: dict[str, Future[Any]] = {}
        self._names = map(str, count())
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _admit(self) -> bool:
        """Adds all that has arrived, and waits if there is no work. False once it is closed."""
        while not self._waiting or not self._arrivals.empty():
            if (arrival := self._arrivals.get()) is None:
                return False
            (prompt, parameters, answer), name = arrival, next(self._names)
            self._waiting[name] = answer
            self._engine.add_request(name, {"prompt_token_ids": prompt}, parameters)
        return True

    def _serve(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)  # Each thread has its own current device.
        try:
            while self._admit():
                for output in self._engine.step():
                    if output.finished:
                        self._waiting.pop(output.request_id).set_result(output)
        except Exception as error:  # The engine is of no more use, and nobody may wait for ever.
            for answer in self._waiting.values():
                answer.set_exception(error)
            while arrival := self._arrivals.get():
                arrival[-1].set_exception(error)

    def complete(self, prompt: list[int], sampling: SamplingFields) -> Completion:
        vllm = import_module("vllm.sampling_params")  # It is an extra, and may be absent.
        only_tokens = {"detokenize": False, "output_kind": vllm.RequestOutputKind.FINAL_ONLY}
        answer: Future[Any] = Future()
        self._arrivals.put((prompt, vllm.SamplingParams(**sampling, **only_tokens), answer))
        output = answer.result()
        (log_probs,), _ = vllm_generation.extract_logprobs([output])
        return _completion(output.outputs[0].token_ids, log_probs)

    def close(self) -> None:
        self._arrivals.put(None)
        self._thread.join()
        if processes.count() == 1:  # It frees the GPU's memory, but also ends the process group.
            self._engine.engine_core.shutdown()


class _Server:
    """A `vllm serve`, by TRL's client. It batches the requests that are open at once."""

    def __init__(self, client: Any) -> None:
        self._client = client
        config = client.get_server_info()["model_config"]
        self.context_tokens: int = config["max_model_len"]
        if config["logprobs_mode"] != "processed_logprobs":
            raise UsageError("start the vLLM server with --logprobs-mode processed_logprobs")

    def complete(self, prompt: list[int], sampling: SamplingFields) -> Completion:
        found = self._client.generate([prompt], generation_kwargs=sampling)
        return _completion(found["completion_ids"][0], found["logprobs"][0])

    def close(self) -> None:
        self._client.close_communicator()


def engine_arguments(settings: GrpoSettings, model: Any, sequences: int) -> dict[str, Any]:
    """What `vllm.LLM` is given over and above TRL's own arguments."""
    arguments = {
        "dtype": str(model.dtype).removeprefix("torch."),
        "max_model_len": settings.vllm_context_tokens or _FITTED_CONTEXT,
        "max_num_seqs": max(sequences, MIN_SEQUENCES),
        "max_num_batched_tokens": max(sequences, _TOKENS_PER_ENGINE_STEP),
    }
    if settings.device == "cpu":  # Compiling would take longer than any run that suits a CPU.
        arguments |= {"enforce_eager": True, "compilation_config": {"custom_ops": ["none"]}}
    return arguments


def _start(settings: GrpoSettings, model: Any, tokenizer: Any, sequences: int) -> Any:
    """TRL's handle on the engine. It outlives each phase's trainer, and so their accelerators."""
    accelerator = SimpleNamespace(
        state=SimpleNamespace(deepspeed_plugin=None),
        device=model.device,
        is_main_process=processes.is_main(),
        num_processes=processes.count(),
        process_index=processes.rank(),
        local_process_index=model.device.index or 0,
        wait_for_everyone=lambda: None,
    )
    make, ours = vllm_generation.LLM, engine_arguments(settings, model, sequences)  # type: ignore[attr-defined]
    # TRL has no way to pass these on. It also sets RANK and its like, which would make a later
    # trainer take a lone process for one of several. Standard output is kept for results.
    with (
        patch.object(vllm_generation, "LLM", lambda **theirs: make(**theirs | ours)),
        patch.dict(os.environ),
        redirect_stdout(sys.stderr),
    ):
        return vllm_generation.VLLMGeneration(
            model,
            accelerator,
            tokenizer,
            mode="server" if settings.vllm_server_url else "colocate",
            server_base_url=settings.vllm_server_url,
            gpu_memory_utilization=settings.vllm_memory_share,
        )


class Engine:
    """One engine for a whole run. It holds one set of weights at a time.

    `sequences` is the most rollouts in a step, all of which it decodes at once.
    """

    def __init__(
        self, settings: GrpoSettings, model: Any, tokenizer: Any, sequences: int = 0
    ) -> None:
        self._url, self.sequences = settings.vllm_server_url, max(sequences, MIN_SEQUENCES)
        self._backend: _Colocated | _Server
        with self._explaining("could not start"):
            self._trl = _start(settings, model, tokenizer, sequences)
            if self._url:
                self._backend = _Server(self._trl.vllm_client)
            else:
                self._backend = _Colocated(self._trl.llm, model.device)
        served = self._backend.context_tokens
        self.context_tokens = min(served, settings.vllm_context_tokens or served)
        self._turn, self._in_flight, self._loaded = threading.Condition(), 0, object()

    @contextmanager
    def _explaining(self, what: str) -> Iterator[None]:
        try:
            yield
        except SparringError:
            raise
        except Exception as error:  # TRL's client raises a bare Exception.
            reason = redacted(str(error) or repr(error), secrets_in(self._url))
            hint = "" if self._url else " (vllm_memory_share and vllm_context_tokens size it)"
            raise SparringError(f"vLLM {what}{hint}: {reason:.600}") from None

    @contextmanager
    def _loaded_for(self, policy: "VllmPolicy") -> Iterator[None]:
        """Requests for the loaded weights go on at once. Others wait until those have ended."""
        with self._turn:
            self._turn.wait_for(lambda: self._loaded == policy.weights or not self._in_flight)
            if self._loaded != policy.weights:
                with policy.in_place(), torch.no_grad():
                    self._trl.model = policy.local.model
                    self._trl.sync_weights()
                self._loaded = policy.weights
                self._turn.notify_all()
            self._in_flight += 1
        try:
            yield
        finally:
            with self._turn:
                self._in_flight -= 1
                if not self._in_flight:
                    self._turn.notify_all()

    def complete(
        self, policy: "VllmPolicy", prompt: list[int], sampling: SamplingFields
    ) -> Completion:
        with self._explaining("failed"), self._loaded_for(policy):
            return self._backend.complete(prompt, sampling)

    def close(self) -> None:
        self._backend.close()


@contextmanager
def running_engine(
    settings: GrpoSettings, model: Any, tokenizer: Any, sequences: int = 0
) -> Iterator[Engine | None]:
    """None without vLLM. A server holds one set of weights, so only the main process uses it."""
    if not settings.vllm or (settings.vllm_server_url and not processes.is_main()):
        yield None
        return
    gpus = [model.device] if model.device.type == "cuda" else []
    with torch.random.fork_rng(gpus):  # vLLM seeds torch with a seed of its own.
        engine = Engine(settings, model, tokenizer, sequences)
    with closing(engine):
        yield engine


@dataclass(frozen=True)
class VllmPolicy:
    """`local` gives the model, the chat format and the sampling, and `engine` samples.

    Its weights are copied to the engine from within `in_place`, so make a new policy whenever they
    have changed. Policies with equal `weights` share one copy.
    """

    engine: Engine
    local: LocalPolicy
    in_place: Callable[[], AbstractContextManager[object]] = nullcontext
    weights: object = field(default_factory=object)

    @property
    def parallel_calls(self) -> int:
        return self.engine.sequences

    def _reply(self, request: Request) -> Reply | Failure:
        local, context = self.local, self.engine.context_tokens
        with _TOKENIZER:
            (prompt,), stop_ids = local.prompts([request]), sorted(local.stop_ids())
        if len(prompt) >= context:
            reason = f"the prompt has {len(prompt):,} tokens, and vLLM's context {context:,}"
            return Failure(reason, context_full=True)
        sampling = {
            "temperature": local.temperature,
            "max_tokens": min(local.reply_tokens(request), context - len(prompt)),
            "stop_token_ids": stop_ids,
            "logprobs": 0,
        }
        completion = self.engine.complete(self, prompt, sampling)
        with _TOKENIZER:
            return local.reply(prompt, completion, request.tools)

    def generate(self, requests: Sequence[Request]) -> list[Reply | Failure]:
        return in_parallel(self._reply, requests, self.parallel_calls)
