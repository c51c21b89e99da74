"""Products with 16-bit and 8-bit weights, by torch's FBGEMM kernels. Rows go in and come out as float32.

A decoding step waits on memory, so its time goes with the weights' size. In 16 bits the arithmetic is still
float32, and the results are those of float32 weights: float16 holds a bfloat16 weight to within 3e-8.

In 8 bits the rows are rounded too, to 7 bits, which is all that AVX2 multiplies without overflow. A model's
rows have a few channels far larger than the rest, which would leave those none of the 7. So rows and weights
are both turned by a Hadamard matrix, as in QuaRot (arXiv 2404.00456). That leaves their product as it is, and
spreads each large channel over its block. Each row has a scale of its own, so none depends on its batch.
"""

from __future__ import annotations

import ctypes
import math
import platform
import sys
import warnings
from functools import cache

import torch
from torch import Tensor

from sampler_service.backends.builtin.forward.cpu_linear import Product

_LARGEST_BLOCK = 64
_ROW_LEVELS, _WEIGHT_LEVELS = 63, 127  # on each side of zero
_AT_HWCAP, _HWCAP_ASIMDFHM = 16, 1 << 23  # from the headers of Linux


def has_product(weights: str) -> bool:
    """Whether this CPU and this build of torch can multiply by weights of that type, float16 or int8.

    It asks and does not try, because an instruction that the CPU lacks ends the process with SIGILL.
    """
    if torch.backends.quantized.engine not in ("fbgemm", "x86"):  # The engine "x86" uses FBGEMM, even on Arm.
        return False
    if platform.machine() == "x86_64":
        return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    # On Arm, FBGEMM has no int8 product, and its float16 product uses the FHM instructions.
    return weights == "float16" and _has_fhm()


def _has_fhm() -> bool:
    """Whether this is Linux on an Arm CPU with the FHM instructions. Graviton2 and Ampere Altra lack them."""
    if (sys.platform, platform.machine()) != ("linux", "aarch64"):
        return False
    return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDFHM)


def half_product(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), None if bias is None else bias.float())
    multiply = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda rows: multiply(rows, packed)


def int8_product(weight: Tensor, bias: Tensor | None) -> Product:
    turn = _hadamard(math.gcd(weight.shape[1], _LARGEST_BLOCK))
    turned = (weight.float().reshape(-1, len(turn)) @ turn).view(weight.shape)
    scales = turned.abs().amax(1).clamp_(min=1e-12).double() / _WEIGHT_LEVELS
    with warnings.catch_warnings(action="ignore"):  # that quantized tensors are deprecated
        rounded = torch.quantize_per_channel(turned, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
        packed = torch.ops.quantized.linear_prepack(rounded, None)
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
    added = None if bias is None else bias.float()

    def product(rows: Tensor) -> Tensor:
        rows = (rows.reshape(-1, len(turn)) @ turn).view(rows.shape)
        sizes = rows.abs().amax(1, keepdim=True).clamp_(min=1e-20)
        result: Tensor = multiply(rows.div_(sizes), 1 / _ROW_LEVELS, _ROW_LEVELS + 1, packed).mul_(sizes)
        return result if added is None else result.add_(added)

    return product


@cache
def _hadamard(size: int) -> Tensor:
    """Return an orthogonal matrix whose entries are all of one size. `size` is a power of 2."""
    step = torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2)
    return torch.ones(1, 1) if size == 1 else torch.kron(step, _hadamard(size // 2))
