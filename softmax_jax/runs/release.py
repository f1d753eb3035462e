"""Which code computed a run. Any change to the package's source counts as another release."""

from typing import Any

from softmax_jax.errors import spelled
from softmax_jax.runtime.source import source_digest
from softmax_jax.version import VERSION


def this_release() -> tuple[str, str]:
    """The version and the source digest of the running code."""
    return VERSION, source_digest()


def release_of(run: dict[str, Any]) -> tuple[str | None, str | None]:
    """The version and the source digest in a run.json. Format 1 has no digest."""
    return run.get("versions", {}).get("softmax_jax"), run.get("source")


def other_release_note(run: dict[str, Any]) -> str:
    """What to tell someone who is shown the result of another release."""
    version, source = release_of(run)
    theirs = f"{version} (source {source[:8]})" if source else version
    return (
        f"This saved result was computed by another release, softmax-jax {theirs}. To compute it "
        f"anew with this one, {VERSION} (source {source_digest()[:8]}), choose another "
        f"{spelled('out')}."
    )
