"""Asks ggml which of a model's layers have their weights on a GPU."""

import ctypes
import re
from typing import Any

from rmtui.kernels import native
from rmtui.kernels.native import function, llama

_COMPUTE = 16
_POINTER = ctypes.c_void_p


class _Tensor(ctypes.Structure):
    """The beginning of `ggml_tensor`."""

    _fields_ = (
        ("type", ctypes.c_int),
        ("buffer", _POINTER),
        ("sizes_and_strides", ctypes.c_int64 * 8),
        ("operation_and_parameters", ctypes.c_int32 * 17),
        ("flags", ctypes.c_int32),
        ("sources", _POINTER * 10),
    )


def _is_on(tensor: int, gpu: int) -> bool:
    buffer = _Tensor.from_address(tensor).buffer
    # The host's pinned memory belongs to the GPU's device too.
    if not buffer or function("ggml_backend_buffer_is_host", ctypes.c_bool, _POINTER)(buffer):
        return False
    kind = function("ggml_backend_buffer_get_type", _POINTER, _POINTER)(buffer)
    return bool(function("ggml_backend_buft_get_device", _POINTER, _POINTER)(kind) == gpu)


def layers_on(model: Any, gpu: int) -> int:
    """With the output layer as one. It looks at one token's graph, and computes none of it."""
    layers = set()

    def look(address: int, _ask: bool, _data: object) -> bool:
        node = _Tensor.from_address(address)
        node.flags &= ~_COMPUTE
        for source in filter(None, node.sources):
            name = function("ggml_get_name", ctypes.c_char_p, _POINTER)(source)
            layer = re.fullmatch(rb"(blk\.\d+|output)[._][\w.]*weight", name)
            if layer and _is_on(source, gpu):
                layers.add(layer[1])
        return False

    params = llama.llama_context_default_params()
    params.n_ctx = params.n_batch = params.n_ubatch = params.n_threads = 1
    params.cb_eval = llama.ggml_backend_sched_eval_callback(look)
    context = llama.llama_init_from_model(model, params)
    if not context:
        raise native.failure("No context could be made on the GPU")
    token = llama.llama_token(0)
    code = llama.llama_decode(context, llama.llama_batch_get_one(ctypes.byref(token), 1))
    llama.llama_free(context)
    native.check(code, "llama.cpp could not start on the GPU")
    return len(layers)
