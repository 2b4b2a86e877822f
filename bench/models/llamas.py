"""Decoders that write greedily, in transformers and in llama.cpp."""

import ctypes
import logging
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from bench.session import CACHE
from treadle._bench.contenders import Array
from treadle._bench.errors import BenchError

SMOLLM = "HuggingFaceTB/SmolLM2-135M"

_TENSOR_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


class Written(NamedTuple):
    seconds: tuple[float, float]
    """Until the first token, and for each of the others."""
    first_logits: Array


Writer = Callable[[Sequence[int], int, bool], Written]
"""Continues a prompt with that many tokens. It need give the first logits only if asked."""


def smollm() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32).eval()


def billion() -> Any:
    """The sizes of Llama 3.2 1B with a smaller vocabulary, and seeded weights."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_key_value_heads=8,
        max_position_embeddings=4096,
        tie_word_embeddings=True,
    )
    return transformers.LlamaForCausalLM(config).eval()


def _written(moments: Sequence[float], first_logits: Array) -> Written:
    """From the start, and the moment of each token."""
    start, first, *others = moments
    return Written((first - start, (others[-1] - first) / len(others)), first_logits)


class _Clock:
    """A streamer, which `generate` gives the prompt and then each token."""

    def __init__(self) -> None:
        self.moments = [time.perf_counter()]

    def put(self, _: object) -> None:
        self.moments.append(time.perf_counter())

    def end(self) -> None:
        del self.moments[1]


def by_generate(model: Any) -> Writer:
    def write(prompt: Sequence[int], count: int, keeps_logits: bool) -> Written:
        result = model.generate(
            torch.tensor([prompt]),
            streamer=(clock := _Clock()),
            output_logits=keeps_logits,
            return_dict_in_generate=True,
            max_new_tokens=count,
            do_sample=False,
            eos_token_id=None,
        )
        return _written(clock.moments, result.logits[0][0].numpy() if keeps_logits else np.empty(0))

    return write


def _quiet_llama_cpp() -> Any:
    import llama_cpp

    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    return llama_cpp


def by_llama_cpp(path: Path, threads: int, context: int, *, flash_attention: bool) -> Writer:
    """Through its C interface, with no sampler but `argmax`."""
    llama_cpp = _quiet_llama_cpp()
    model = llama_cpp.llama_model_load_from_file(
        bytes(path), llama_cpp.llama_model_default_params()
    )
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx = settings.n_batch = context
    settings.n_threads = settings.n_threads_batch = threads
    settings.flash_attn_type = int(flash_attention)
    state = model and llama_cpp.llama_init_from_model(model, settings)
    if not state:
        raise BenchError(f"llama.cpp cannot load {path}")
    words = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def logits_after(tokens: Sequence[int]) -> Array:
        array = (ctypes.c_int32 * len(tokens))(*tokens)
        if llama_cpp.llama_decode(state, llama_cpp.llama_batch_get_one(array, len(tokens))) != 0:
            raise BenchError("llama.cpp cannot decode")
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(state, -1), (words,))

    def write(prompt: Sequence[int], count: int, _: bool) -> Written:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(state), False)
        moments = [time.perf_counter()]
        first_logits = logits = logits_after(prompt).copy()
        moments.append(time.perf_counter())
        for _step in range(count - 1):
            logits = logits_after([int(logits.argmax())])
            moments.append(time.perf_counter())
        return _written(moments, first_logits)

    def free() -> None:
        llama_cpp.llama_free(state)
        llama_cpp.llama_model_free(model)

    weakref.finalize(write, free)
    return write


def gguf_file(model: Any, name: str, form: str) -> Path:
    """Quantised by llama.cpp itself, in a form such as "Q8_0"."""
    llama_cpp = _quiet_llama_cpp()
    if not (path := CACHE / f"{name}-{form}.gguf").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        plain, unfinished = path.with_suffix(".f32"), path.with_suffix(".part")
        _write_gguf(model, plain)
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{form}")
        status = llama_cpp.llama_model_quantize(
            bytes(plain), bytes(unfinished), ctypes.byref(settings)
        )
        plain.unlink()
        if status != 0:
            raise BenchError(f"llama.cpp cannot quantise {name}")
        unfinished.rename(path)
    return path


def _write_gguf(model: Any, path: Path) -> None:
    """Of a Llama with tied embeddings."""
    import gguf

    config, file = model.config, gguf.GGUFWriter(path, "llama")
    file.add_tokenizer_model("none")
    file.add_vocab_size(config.vocab_size)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    for name, weight in model.named_parameters():
        for theirs, ours in _TENSOR_NAMES.items():
            name = name.replace(theirs, ours)
        values = weight.detach().numpy()
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # llama.cpp rotates neighbouring features, where transformers pairs the two halves.
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        file.add_tensor(name, values)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
