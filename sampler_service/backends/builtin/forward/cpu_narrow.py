"""Products with narrow weights, by torch's FBGEMM and oneDNN kernels. Rows go in and come out as float32.

A decoding step waits on memory, so its time goes with the weights' size. In float16 the arithmetic is still
float32, and the results are those of float32 weights: float16 holds a bfloat16 weight to within 3e-8. In
bfloat16 the rows and the results are rounded too, for the CPUs that then multiply faster.

In 8 bits the rows are rounded to 7 bits, which is all that AVX2 multiplies without overflow. A model's
rows have a few channels far larger than the rest, which would leave those none of the 7. So rows and weights
are both turned by a Hadamard matrix, as in QuaRot (arXiv 2404.00456). That leaves their product as it is, and
spreads each large channel over its block. Each row has a scale of its own, and sums of integers are exact, so
no bit of a row's result depends on the other rows.

Turning is not enough for the few neurons whose activation, at a text's first token, is hundreds of times a
whole row's length. Those neurons stay in float16, much as in LLM.int8() (arXiv 2208.07339).
"""

from __future__ import annotations

import ctypes
import math
import platform
import sys
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from sampler_service.backends.builtin.forward.cpu_linear import PackedLinear, Product, spare_rows

_LARGEST_BLOCK = 64
_ROW_LEVELS, _WEIGHT_LEVELS = 63, 127  # on each side of zero
# A channel's largest value, as a multiple of a usual row's length. If one is huge, the large ones stay wide.
_HUGE, _LARGE = 2.0, 0.5
_LEAST_BLOCKS = 16  # BLAS turns fewer by other kernels, which round differently
_HALF_BLOCK = 6  # rows that FBGEMM's float16 kernel takes at once with AVX2
_ROUNDED_AT_ONCE = 1024  # rows of a weight, so that their float32 copies stay small
_AT_HWCAP, _HWCAP_ASIMDFHM = 16, 1 << 23  # from the headers of Linux


def has_product(weights: str) -> bool:
    """Whether this CPU and this build of torch have instructions for float16, bfloat16 or int8 weights.

    It asks and does not try, because an instruction that the CPU lacks ends the process with SIGILL.
    """
    is_x86 = platform.machine() == "x86_64"
    has_avx2 = is_x86 and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    has_fbgemm = torch.backends.quantized.engine in ("fbgemm", "x86")  # "x86" uses FBGEMM, even on Arm
    if weights == "float16":
        return has_fbgemm and (has_avx2 or _has_fhm())
    has_onednn: bool = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    if weights == "int8":
        return has_onednn and has_fbgemm and has_avx2  # a few of its layers are float16
    return has_onednn and _has_bfloat16()


def _has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 itself. With only AVX-512, oneDNN would emulate that, slowly."""
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return False
    return platform.machine() != "x86_64" or torch.cpu._is_avx512_bf16_supported()


def _has_fhm() -> bool:
    """Whether this is Linux on an Arm CPU with the FHM instructions. Graviton2 and Ampere Altra lack them."""
    if (sys.platform, platform.machine()) != ("linux", "aarch64"):
        return False
    return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDFHM)


def half_product(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), None if bias is None else bias.float())
    multiply = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda rows: multiply(rows, packed)


def steady_half_product(weight: Tensor, bias: Tensor | None) -> Product:
    """The same, with rows in whole blocks. FBGEMM sums a last block of one or two rows in another order."""
    multiply = half_product(weight, bias)
    return lambda rows: multiply(pad(rows, (0, 0, 0, -len(rows) % _HALF_BLOCK)))[: len(rows)]


def bfloat16_product(weight: Tensor, bias: Tensor | None) -> Product:
    packed = PackedLinear(weight.bfloat16(), None if bias is None else bias.bfloat16())
    return lambda rows: packed.forward(rows.bfloat16()).float()


def int8_product(weight: Tensor, bias: Tensor | None) -> Product:
    """It is a convolution of 1 by 1, as with AVX2 only that kernel of oneDNN's keeps its weights packed."""
    (outputs, inputs), turn = weight.shape, _hadamard(math.gcd(weight.shape[1], _LARGEST_BLOCK))
    rounded, scales = torch.empty_like(weight, dtype=torch.int8), torch.empty(outputs)
    # The kernel takes unsigned rows, so each has `_ROW_LEVELS + 1` added, and these take that away again.
    offsets = torch.empty(outputs)
    for start in range(0, outputs, _ROUNDED_AT_ONCE):
        own = slice(start, start + _ROUNDED_AT_ONCE)
        turned = (weight[own].float().reshape(-1, len(turn)) @ turn).view(-1, inputs)
        steps = turned.abs().amax(1).clamp_(min=1e-12) / _WEIGHT_LEVELS
        rounded[own], scales[own] = turned.div_(steps[:, None]).round_(), steps / _ROW_LEVELS
        offsets[own] = turned.sum(1) * scales[own] * -(_ROW_LEVELS + 1)
    geometry = [1, 1], [0, 0], [1, 1], 1  # the strides, the padding, the dilation and the groups
    packed = torch.ops.onednn.qconv_prepack(
        rounded[:, :, None, None], scales, 1.0, 0, *geometry, [1, inputs, 1, _LEAST_BLOCKS]
    )
    multiply = torch.ops.onednn.qconv_pointwise.default
    # The rows' scale and zero point, the weights with theirs, and the same for a result that stays float32.
    operands = 1.0, 0, packed, scales, torch.zeros(outputs).long(), offsets
    settings = *operands, *geometry, 1.0, 0, torch.float32, "none", list[float](), ""
    added = None if bias is None else bias.to(torch.float32, copy=True)
    middle = torch.tensor(_ROW_LEVELS + 1.5)  # with a half, as the conversion to bytes rounds down
    least_rows = -(-_LEAST_BLOCKS * len(turn) // inputs)

    def product(rows: Tensor) -> Tensor:
        count = len(rows)
        padded = max(count + spare_rows(count, 4), least_rows)
        rows = rows if padded == count else pad(rows, (0, 0, 0, padded - count))
        rows = torch.mm(rows.reshape(-1, len(turn)), turn).view(padded, inputs)
        sizes = rows.abs().amax(1, keepdim=True).clamp_(min=1e-20)
        image = torch.addcdiv(middle, rows, sizes, value=_ROW_LEVELS, out=rows).to(torch.uint8)
        image = image.as_strided((1, inputs, 1, padded), (padded * inputs, 1, padded * inputs, inputs))
        result: Tensor = multiply(image, *settings).as_strided((padded, outputs), (outputs, 1)).mul_(sizes)
        result = result if padded == count else result[:count]
        return result if added is None else result.add_(added)

    return product


def int8_embedding(table: Tensor) -> Callable[[Tensor], Tensor]:
    """Return what looks up tokens' rows in an 8-bit copy of the table."""
    pack, unpack = (
        torch.ops.quantized.embedding_bag_byte_prepack,
        torch.ops.quantized.embedding_bag_byte_unpack,
    )
    rounded = torch.cat([pack(rows.float()) for rows in torch.split(table, _ROUNDED_AT_ONCE)])
    return lambda tokens: unpack(rounded[tokens])


def find_outliers(rows: Tensor) -> Tensor:
    """Mark the channels that are too large to round with the others, given the rows of a short text.

    If there are any, the next largest channels are added until they fill whole blocks.
    """
    sizes: Tensor = rows.abs().amax(0) / torch.linalg.vector_norm(rows, dim=1).median()
    count = int((sizes > _LARGE).sum()) if sizes.max() > _HUGE else 0
    return sizes.argsort(descending=True).argsort() < count + -count % _LARGEST_BLOCK


@cache
def _hadamard(size: int) -> Tensor:
    """Return an orthogonal matrix whose entries are all of one size. `size` is a power of 2."""
    step = torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2)
    return torch.ones(1, 1) if size == 1 else torch.kron(step, _hadamard(size // 2))
