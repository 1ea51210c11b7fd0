"""Keeps custom thresholds, which a state's name identifies only by a digest.

Orbax needs short names, so a name cannot list the thresholds. They cannot be a leaf of the pytree,
which `psum` would add up. Nor can they be an attribute of the name, because jit's cache,
`jax.export` and checkpoint libraries all hand back an equal plain string.

Pickles name this module and its class, which makes both part of the stored format.
"""

import hashlib

_THRESHOLDS: dict[str, bytes] = {}


def remember(thresholds: bytes) -> str:
    """Stores thresholds, and returns the digest by which `recall` finds them."""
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
