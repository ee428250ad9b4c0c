"""The operators that take a number for each axis, as a script spells them: in a few lines of plain NumPy each."""

from __future__ import annotations

from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.ops.each import grouped
from rulewright.syntax.vector_text import as_tuple

HELPERS = {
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
USES = dict.fromkeys(("dynamic_slice", "dynamic_update_slice"), ("block_at",))
OPERATORS = [name for name in HELPERS if name in OPS]


def arguments(node: Term, args: list[str]) -> list[str]:
    """What a helper takes: the arrays, then a tuple for each vector, and then any axes."""
    record = OPS[node.op]
    kinds = [param.kind for param in record.signature]
    columns = map(as_tuple, grouped(args[record.arity :], kinds.count("vector")))
    return [*args[: record.arity], *columns, *[f"axis={node.attrs.axis}"] * ("axes" in kinds)]
