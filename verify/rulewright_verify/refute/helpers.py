"""The source of what a counterexample's script defines when it needs it: a few lines of plain NumPy each."""

from __future__ import annotations

from collections.abc import Collection

from rulewright.ops import windows

# The operators that take a number for each axis, and what they share.
BY_AXIS = {
    "slice_each": """def slice_each(x, start, stop, step):
    bounds = list(zip(start, stop, step, np.shape(x), strict=True))
    assert all(0 <= a <= b <= n and s >= 1 for a, b, s, n in bounds), 'out of range'
    return np.asarray(x)[(*(slice(a, b, s) for a, b, s, _ in bounds), ...)]
""",
    "pad_each": """def pad_each(x, value, low, high, interior):  # a negative padding crops
    pads = list(zip(np.shape(x), low, high, interior, strict=True))
    assert np.ndim(value) == 0 and all(k >= 0 for k in interior), 'ill-formed'
    result = np.full([a + n + max(n - 1, 0) * k + b for n, a, b, k in pads], value, np.asarray(x).dtype)
    for at in np.ndindex(np.shape(x)):
        to = tuple(a + i * (k + 1) for i, (_, a, _, k) in zip(at, pads))
        if all(0 <= i < n for i, n in zip(to, result.shape)):
            result[to] = np.asarray(x)[at]
    return result
""",
    "block_at": """def block_at(x, start, sizes):  # the start is moved so that the block fits
    spans = list(zip(start, sizes, np.shape(x), strict=True))
    assert all(0 <= m <= n for _, m, n in spans), 'the block does not fit'
    corner = [min(max(int(a), 0), n - m) for a, m, n in spans]
    return (*(slice(a, a + m) for a, m in zip(corner, sizes)), ...)
""",
    "dynamic_slice": "dynamic_slice = lambda x, start, sizes: np.asarray(x)[block_at(x, start, sizes)]",
    "dynamic_update_slice": """def dynamic_update_slice(x, y, start):
    result = np.array(x)
    result[block_at(x, start, np.shape(y))] = y
    return result
""",
    "correlate": """def correlate(x, w, stride, dilation, axis):  # adds from left to right
    assert np.ndim(x) == np.ndim(w), 'the ranks differ'
    axis = range(np.ndim(x)) if axis is None else axis
    assert all(min(stride[a], dilation[a], w.shape[a]) >= 1 for a in axis), 'ill-formed'
    assert all((w.shape[a] - 1) * dilation[a] < x.shape[a] for a in axis), 'no window fits'
    terms = []
    for tap in np.ndindex(*(w.shape[a] for a in axis)):
        window, weight = [slice(None)] * np.ndim(x), [slice(None)] * np.ndim(x)
        for a, k in zip(axis, tap):
            window[a] = slice(k * dilation[a], x.shape[a] - (w.shape[a] - 1 - k) * dilation[a], stride[a])
            weight[a] = slice(k, k + 1)
        terms.append(x[(*window, ...)] * w[(*weight, ...)])
    return sum(terms)
""",
}

# The loops add in the order of the reference evaluator.
TENSORS = {
    "pad": """def pad(x, before, after, value, axis):
    x, value = np.moveaxis(x, axis, 0), np.asarray(value)
    assert value.shape == (), 'the value must be a scalar'
    ends = [np.full((count, *x.shape[1:]), value, x.dtype) for count in (before, after)]
    return np.moveaxis(np.concatenate([ends[0], x, ends[1]]), 0, axis)
""",
    "per_axis": """def per_axis(x, *options):  # the lengths of the spatial axes, and each option for each of them
    assert x.ndim in (3, 4, 5) and min(x.shape[2:]) > 0, 'ill-formed'
    return [np.reshape(o if np.ndim(o) else [o] * (x.ndim - 2), x.ndim - 2) for o in (x.shape[2:], *options)]
""",
    "conv": """def conv(x, w, stride=1, padding=0, dilation=1, groups=1):  # as torch's conv1d, conv2d and conv3d
    n, k, s, p, d = per_axis(x, w.shape[2:], stride, padding, dilation)
    assert min(*k, *s, *d, groups) > 0 and min(p) >= 0 and all(d * (k - 1) < n + 2 * p), 'ill-formed'
    assert x.shape[1] == groups * w.shape[1] and len(w) % groups == 0, 'the channels differ'
    x = np.pad(x, [(0, 0), (0, 0), *zip(p, p)])
    y = np.zeros((len(x), len(w), *((n + 2 * p - d * (k - 1) - 1) // s + 1)), x.dtype)
    for b, o, *i in np.ndindex(y.shape):
        first = o // (len(w) // groups) * w.shape[1]
        for c, *j in np.ndindex(w.shape[1:]):
            y[b, o, *i] += x[b, first + c, *(s * i + d * j)] * w[o, c, *j]
    return y
""",
    "conv_transpose": """def conv_transpose(x, w, stride=1, padding=0, dilation=1, groups=1):  # as torch's
    n, k, s, p, d = per_axis(x, w.shape[2:], stride, padding, dilation)
    whole = s * (n - 1) + d * (k - 1) + 1
    assert min(*k, *s, *d, groups) > 0 and min(p) >= 0 and all(whole > 2 * p), 'ill-formed'
    assert x.shape[1] == len(w) and len(w) % groups == 0, 'the channels differ'
    y = np.zeros((len(x), groups * w.shape[1], *whole), x.dtype)
    for c, o, *j in np.ndindex(w.shape):
        first = c // (len(w) // groups) * w.shape[1]
        for b, *i in np.ndindex(len(x), *n):
            y[b, first + o, *(s * i + d * j)] += x[b, c, *i] * w[c, o, *j]
    return y[..., *map(slice, p, whole - p)]
""",
    "pool": """def pool(combine, x, kernel, stride, padding):  # `combine` gets a window's elements, and its size
    n, k, s, p = per_axis(x, kernel, kernel if stride is None else stride, padding)
    assert min(*k, *s) > 0 and all((0 <= p) & (2 * p <= k) & (k <= n + 2 * p)), 'ill-formed'
    y = np.zeros((*x.shape[:2], *((n + 2 * p - k) // s + 1)), x.dtype)
    for b, c, *i in np.ndindex(y.shape):
        y[b, c, *i] = combine(x[b, c, *map(slice, np.maximum(s * i - p, 0), s * i - p + k)].ravel(), int(k.prod()))
    return y
""",
    "max_pool": """def max_pool(x, kernel, stride=None, padding=0):  # as torch's, but -0.0 < 0.0
    largest = lambda window, size: max(window, key=lambda a: (a != a, a, str(a)[0] != '-'))
    return pool(largest, x, kernel, stride, padding)
""",
    "avg_pool": """def avg_pool(x, kernel, stride=None, padding=0, count_include_pad=True):  # as torch's
    mean = lambda window, size: sum(window) / (size if count_include_pad else len(window))
    return pool(mean, x, kernel, stride, padding)
""",
    "written": """def written(write, x, i, u, axis):
    x = np.array(x)
    index = (*[slice(None)] * range(x.ndim)[axis], *(i if isinstance(i, tuple) else [i]))
    assert np.shape(x[index]) == np.shape(u), 'the updates must have the shape of x[i]'
    write(x, index, np.asarray(u)[()])
    return x
""",
    "scatter": "scatter = lambda x, i, u, axis=0: written(np.ndarray.__setitem__, x, i, u, axis)  # x[i] = u",
    "scatter_add": "scatter_add = lambda x, i, u, axis=0: written(np.add.at, x, i, u, axis)",
}

# All of them, each after those that it uses.
HELPERS = {
    "Fraction": "from fractions import Fraction",
    "arb": "from flint import arb, ctx  # float64 is too coarse to show this\nctx.prec = 512",
    "math": "import math",
    "bfloat16": "from ml_dtypes import bfloat16",
    "wrap": "wrap = lambda x, low, bits: ((x - low) & (2**bits - 1)) + low",
    "tdiv": "tdiv = lambda x, y: x // y + ((x % y != 0) & ((x < 0) != (y < 0)))",
    "tmod": "tmod = lambda x, y: x - y * tdiv(x, y)",
    "minimum": "minimum = lambda x, y: np.where(x == y, np.where(np.signbit(x), x, y), np.minimum(x, y))  # -0.0 < 0.0",
    "maximum": "maximum = lambda x, y: np.where(x == y, np.where(np.signbit(x), y, x), np.maximum(x, y))  # -0.0 < 0.0",
    "within": "def within(x, low, high):\n    assert np.all((x >= low) & (x <= high)), 'out of range'\n    return x\n",
    "fold": """def fold(op, x, axis=None, keepdims=False, start=None):  # from left to right
    axis = tuple(range(np.ndim(x))) if axis is None else axis
    x = np.moveaxis(np.asarray(x), axis, range(len(axis)))
    result = x[(0,) * len(axis)] if start is None else np.full(x.shape[len(axis):], start, x.dtype)
    for at in np.ndindex(x.shape[:len(axis)]):
        result = op(result, x[at])
    return np.expand_dims(result, axis) if keepdims else result
""",
    "scan": """def scan(op, x, axis):
    x = np.moveaxis(np.array(x), axis, 0)
    for at in range(1, len(x)):
        x[at] = op(x[at - 1], x[at])
    return np.moveaxis(x, 0, axis)
""",
    "matmul": """def matmul(a, b):  # adds from left to right
    shape = (a @ b).shape
    a, b = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    return np.reshape(fold(np.add, a[..., None] * b[..., None, :, :], (-2,), start=0), shape)
""",
    "softmax": """def softmax(x, axis):
    grown = np.exp(x - np.max(x, axis, keepdims=True, initial=-np.inf))
    return grown / fold(np.add, grown, (axis,), True, start=0)
""",
    "logsumexp": """def logsumexp(x, axis=None, keepdims=False):
    top = np.max(x, axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    result = np.log(np.sum(np.exp(x - top), axis, keepdims=True)) + top
    return result if keepdims else np.squeeze(result, axis)
""",
    "undefined": "def undefined():\n    raise IndexError('an index is out of range')\n",
    **BY_AXIS,
    **TENSORS,
    "provided": "def provided(test, value):\n    assert test, 'ill-formed'\n    return value\n",
    "fromfunction": """def fromfunction(element, shape, dtype):  # one element at a time
    result = np.zeros(shape, dtype)
    for at in np.ndindex(shape):
        try:
            result[at] = np.asarray(element(*at))[()]
        except (IndexError, ValueError, ArithmeticError):  # this element is undefined
            if np.geterr()["invalid"] == "raise":
                raise
    return result
""",
    "fits": "fits = lambda y, x: np.ndim(y) <= np.ndim(x) and all(\n"
    "    a in (1, b) for a, b in zip(np.shape(y)[::-1], np.shape(x)[::-1]))",
}

_USES = {
    "tmod": ("tdiv",),
    **dict.fromkeys(("matmul", "softmax"), ("fold",)),
    **dict.fromkeys(("dynamic_slice", "dynamic_update_slice"), ("block_at",)),
    **dict.fromkeys(windows.CONVOLUTIONS, ("per_axis",)),
    **dict.fromkeys(windows.POOLS, ("per_axis", "pool")),
    **dict.fromkeys(("scatter", "scatter_add"), ("written",)),
}


def sources(names: Collection[str]) -> list[str]:
    """The definitions of these helpers, and of those that they use."""
    needed = {*names, *(other for name in names for other in _USES.get(name, ()))}
    return [source for name, source in HELPERS.items() if name in needed]
