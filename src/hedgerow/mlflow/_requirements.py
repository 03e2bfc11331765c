"""The default pip requirements of a logged model."""

import logging
from importlib import metadata

_PINNED_PACKAGES = ("numba", "numpy", "pandas", "scikit-learn", "scipy")
_LOGGER = logging.getLogger("hedgerow.mlflow")


def list_default_requirements() -> list[str]:
    """Return the installed versions of the main dependencies, and the source from which hedgerow was installed.

    hedgerow is not on PyPI, so a requirement of only its name might install an unrelated package.
    """
    requirements = [f"{name}=={metadata.version(name)}" for name in _PINNED_PACKAGES]
    origin = next((distribution.origin for distribution in metadata.distributions(name="hedgerow")), None)
    if origin is None:
        _LOGGER.warning("hedgerow's installation source is unknown. Give its path or URL in extra_pip_requirements.")
        return requirements
    url = origin.url
    if vcs_info := getattr(origin, "vcs_info", None):
        url = f"{vcs_info.vcs}+{url}@{vcs_info.commit_id}"
    if subdirectory := getattr(origin, "subdirectory", None):
        url += f"#subdirectory={subdirectory}"
    return [*requirements, f"hedgerow @ {url}"]
