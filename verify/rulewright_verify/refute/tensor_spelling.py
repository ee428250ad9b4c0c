"""The tensor operators in a counterexample's script: NumPy's own function, or else a few plain loops."""

from __future__ import annotations

from collections.abc import Callable

from rulewright.ir.term import Term
from rulewright.ops import windows
from rulewright.syntax.tensor_text import ARGUMENTS
from rulewright_verify.refute import each_spelling

# As in `spelling`: what a script defines when it needs it. The loops add in the order of the reference evaluator.
HELPERS = {
    **each_spelling.HELPERS,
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
USES = {
    **each_spelling.USES,
    **dict.fromkeys(windows.CONVOLUTIONS, ("per_axis",)),
    **dict.fromkeys(windows.POOLS, ("per_axis", "pool")),
    **dict.fromkeys(("scatter", "scatter_add"), ("written",)),
}


def is_spelt(node: Term) -> bool:
    """Whether `spelt` knows a node. NumPy would add the floats of a contraction in an order of its own."""
    is_float_sum = node.op in ("einsum", "tensordot") and node.dtype.is_float
    return (node.op in ARGUMENTS and not is_float_sum) or node.op in ("pad", "gather", "tile", *each_spelling.OPERATORS)


def spelt(node: Term, args: list[str], helper: Callable[[str], str]) -> str:
    """The text of a node, from that of its operands. `helper` is told the name of each helper that is used."""
    if node.op == "gather":
        axis, indices = node.axis, args[1:]
        items = [*":" * axis, *indices] if axis >= 0 else ["...", *indices, *":" * (-axis - len(indices))]
        return f"{args[0] if args[0].isidentifier() else f'({args[0]})'}[{', '.join(items)}]"
    if node.op in each_spelling.OPERATORS:
        return f"{helper(node.op)}({', '.join(each_spelling.arguments(node, args))})"
    if node.op == "tile":
        return f"np.tile({args[0]}, [{', '.join(args[1:])}])"
    if node.op == "pad":
        return f"{helper('pad')}({args[0]}, {args[2]}, {args[3]}, {args[1]}, axis={node.axis})"
    words = ARGUMENTS[node.op](node, args)
    return f"{helper(node.op) if node.op in HELPERS else f'np.{node.op}'}({', '.join(words)})"
