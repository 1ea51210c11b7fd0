"""Times jaxauc beside its peers on JAX's default device, and prints Markdown tables.

    python tests/benchmarks/speed.py [section ...]

With no section it prints those that the manual publishes. A speed is the peer's time divided by
ours, so under 1× is a loss.
"""

import os
import platform
import sys
import warnings

import decisions
import frameworks
import headline
import jax
import many_labels
import results
import updates
import whole_job

import jaxauc

PUBLISHED = (
    whole_job.whole_job,
    whole_job.other_sizes,
    headline.like_for_like,
    many_labels.by_interface,
)
SECTIONS = (
    *PUBLISHED,
    decisions.decisions,
    updates.update,
    updates.jobs,
    updates.slices_and_soft_labels,
    updates.log_loss,
    updates.sharded,
    updates.peers,
    frameworks.adapters,
    results.readers,
    results.intervals_and_calibration,
    results.whole_data,
    results.exact_streams,
    results.two_arrays,
    results.growth,
    frameworks.overheads,
)

if __name__ == "__main__":
    warnings.simplefilter("ignore", jaxauc.CrowdingWarning)
    warnings.simplefilter("ignore", jaxauc.NaNWarning)
    if not sys.argv[1:]:
        device = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores"
        print(f"{device}, Python {platform.python_version()}, JAX {jax.__version__}")
    by_name = {section.__name__: section for section in SECTIONS}
    for name in sys.argv[1:] or [section.__name__ for section in PUBLISHED]:
        by_name[name]()
