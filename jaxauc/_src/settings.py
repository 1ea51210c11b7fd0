"""The thresholds behind the names of states.

A name holds only a digest of custom thresholds: Orbax needs short names, and thresholds cannot be a
leaf, which `psum` would add up. Nor can they ride on the name, as jit's cache, `jax.export` and
checkpoint libraries all hand back an equal plain string. So the process keeps them by digest.

Pickles name this module and its class, which makes both part of the stored format.
"""

import hashlib

_THRESHOLDS: dict[str, bytes] = {}


def remember(thresholds: bytes) -> str:
    """The digest by which `recall` finds these thresholds."""
    digest = hashlib.sha256(thresholds).hexdigest()[:16]
    _THRESHOLDS[digest] = thresholds
    return digest


def recall(digest: str) -> bytes | None:
    return _THRESHOLDS.get(digest)


class NameWithThresholds(str):
    """A name in a pickle, which brings its thresholds to the process that loads it."""

    thresholds: bytes

    def __setstate__(self, attributes: dict[str, bytes]) -> None:
        self.thresholds = attributes["thresholds"]
        remember(self.thresholds)
