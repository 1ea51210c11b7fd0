"""What every reader takes: a state, a buffer or the result of `exact`."""

import functools
from collections.abc import Callable

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics import dispatch
from jaxauc._src.state.spec import Sums
from jaxauc._src.state.state import State, unpack

type Readable = State | Buffer | Exact


def takes_readable[**Parameters, Result](
    reader: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Wraps a reader, so that arrays in place of a state get advice on what to call.

    The check must come first, or Python would only complain of the number of arguments.
    """

    @functools.wraps(reader)
    def checked(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if arguments or "x" in options:
            require_readable(reader.__name__, arguments[0] if arguments else options["x"])
        return reader(*arguments, **options)

    return checked


def require_readable(who: str, x: object) -> None:
    if not isinstance(x, Readable.__value__):
        raise TypeError(
            f"{who} takes a state, a buffer or the result of `exact`; got {type(x).__name__}. For "
            "two arrays, call `jaxauc.roc_auc_score(labels, scores)` or "
            "`jaxauc.average_precision_score(labels, scores)`, or pass "
            "`jaxauc.exact(labels, scores)` to any reader."
        )


def sorted_once(x: Readable) -> State | Exact:
    """`x`, with a buffer sorted, so that several readers of it need not each sort."""
    return buffers.to_exact(x) if isinstance(x, Buffer) else x


def task_of(x: Readable) -> Task:
    """The labels, classes and slices that `x` holds. A buffer is not sorted for this."""
    return buffers.unpack(x)[0].task if isinstance(x, Buffer) else source_of(x).task


def source_of(x: Readable) -> Sums | Exact:
    """The intact sums of a state, or the sorted rows of anything else."""
    x = sorted_once(x)
    if isinstance(x, State):
        return unpack(x)
    if x.positives.ndim != 2:
        raise ValueError(
            f"Expected one exact result; got a stacked one, of shape {x.positives.shape}. Read "
            "each, as in `jax.vmap(jaxauc.compute)(result)`."
        )
    return x


def is_host_result(x: object) -> bool:
    """Whether `x` is a result of `exact` that was sorted on the host."""
    return isinstance(x, Exact) and dispatch.is_on_host(x.positives)
