"""What to tell someone who calls a function that the language lacks."""

from __future__ import annotations

from collections.abc import Collection
from difflib import get_close_matches

# How alike two names must be for one to be a slip of the other. `kron` and `round` score 0.67, `sqr` and `sqrt` 0.86.
_CLOSE = 0.8
# Our name for what other libraries call by these.
_OTHER_NAMES = {
    "conv": "conv1d conv2d conv3d convolution conv_general_dilated",
    "conv_transpose": "conv_transpose1d conv_transpose2d conv_transpose3d conv2d_transpose convtranspose deconv",
    "max_pool": "max_pool1d max_pool2d max_pool3d maxpool maxpool2d",
    "avg_pool": "avg_pool1d avg_pool2d avg_pool3d avgpool avgpool2d averagepool average_pool",
    "take": "index_select embedding",
    "take_along_axis": "take_along_dim gatherelements",
    "scatter": "index_put index_copy put scatter_nd scatternd",
    "scatter_add": "index_add segment_sum at",
    "concat": "cat vstack hstack",
    "transpose": "t permute dimshuffle",
    "expand_dims": "unsqueeze",
    "swapaxes": "swapdims",
    "moveaxis": "movedim",
    "reshape": "view",
    "broadcast_to": "expand broadcast broadcast_in_dim",
    "repeat": "repeat_interleave",
    "flip": "reverse rev",
    "matmul": "mm bmm mv gemm",
    "tensordot": "dot_general",
    "norm": "vector_norm matrix_norm frobenius_norm",
    "inv": "inverse",
    "det": "determinant",
    "cholesky": "chol",
    "log": "ln",
    "clip": "clamp",
    "where": "select",
    "trace": "tr",
    "sigmoid": "logistic",
    "var": "variance",
    "mean": "average reduce_mean",
    "sum": "reduce_sum",
    "max": "reduce_max",
    "min": "reduce_min",
    "prod": "reduce_prod",
}
_OURS = {other: ours for ours, others in _OTHER_NAMES.items() for other in others.split()}
_WRITTEN_OUT = {
    "gather": "`x[i]` or `take(x, i, axis=0)`, or `take_along_axis(x, i, axis=0)` for torch's",
    "slogdet": "`log(abs(det(A)))` or `sign(det(A))`",
    "convolve": "`conv`, which does not flip its weights, or an index formula",
    "inner": "`sum(x * y)`",
    "vdot": "`sum(x * y)`",
    "log10": "`log(x) / log(10)`",
    "log_softmax": "`x - logsumexp(x, axis=-1, keepdims=True)`",
    "logaddexp": "`log(exp(x) + exp(y))`",
    "hypot": "`sqrt(x ** 2 + y ** 2)`",
    "silu": "`x * sigmoid(x)`",
    "gelu": "`x * (1 + erf(x / sqrt(2))) / 2`",
    "one_hot": "`eye(n)[i]`",
    "diagonal": "`diag(A)`",
    "split": "slices, such as `x[:k]` and `x[k:]`",
    "narrow": "a slice, such as `x[:, a:a + n]`",
    **dict.fromkeys(("arcsinh", "asinh"), "`log(x + sqrt(x ** 2 + 1))`"),
    **dict.fromkeys(("arccosh", "acosh"), "`log(x + sqrt(x ** 2 - 1))`"),
    **dict.fromkeys(("arctanh", "atanh"), "`log((1 + x) / (1 - x)) / 2`"),
    "erfc": "`1 - erf(x)`",
    "trunc": "`sign(x) * floor(abs(x))`",
    "diff": "`x[1:] - x[:-1]`",
    "linear": "`x @ w.T + b`",
    "leaky_relu": "`where(x > 0, x, a * x)`",
    "elu": "`where(x > 0, x, expm1(x))`",
    "layer_norm": "`(x - mean(x, axis=-1, keepdims=True)) * rsqrt(var(x, axis=-1, keepdims=True) + e)`",
    "rms_norm": "`x * rsqrt(mean(x ** 2, axis=-1, keepdims=True) + e)`",
    "batch_norm": "`(x - mu[:, None]) * rsqrt(v[:, None] + e) * g[:, None] + t[:, None]`",
    "reduce_window": "`max_pool`, `avg_pool` or an index formula",
    "slice": "a subscript, such as `x[a:b]`, or `slice_each(x, start, stop)`",
    "matrix_power": "a product, such as `A @ A @ A`",
}
# Functions of SciPy and torch that are spelt almost as one of ours is, and mean something else.
_UNRELATED = "expm logm sqrtm sinm cosm tanm sinhm coshm tanhm erfi erfcx logit selu celu prelu relu6 softmin arccot"


def _is_swap_of(word: str, name: str) -> bool:
    """Whether two neighbouring letters changed places, which scores low in a short name."""
    return any(word[:at] + word[at + 1] + word[at] + word[at + 2 :] == name for at in range(len(word) - 1))


def _is_meant(word: str) -> bool:
    """Whether a library has a function of this name, which is then no slip."""
    import numpy as np

    return word in _UNRELATED.split() or word in dir(np) or word in dir(np.linalg)


def for_unknown_attribute(name: str, of_a_module: bool) -> str:
    if of_a_module:
        return "write a function's name with no prefix but `np.`"
    return "write `scatter(x, i, u)` or `scatter_add(x, i, u)`" if name == "at" else "use `.T`, or call it"


def for_unknown_function(name: str, known: Collection[str], otherwise: str = "") -> str:
    """A remedy: another library's name in ours, a formula, a name that is really close, or else how to define it."""
    word = name.lower()
    if word in _WRITTEN_OUT:
        return f"write {_WRITTEN_OUT[word]}"
    names = [] if _is_meant(name) else sorted(known)
    close = [_OURS[word]] if word in _OURS else get_close_matches(word, names, n=1, cutoff=_CLOSE)
    close = close or [other for other in names if _is_swap_of(word, other)]
    return f"did you mean `{close[0]}`?" if close else otherwise or f"define it above, as in `def {name}(x) = ...`"
