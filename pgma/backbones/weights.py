"""Finding a backbone's pretrained weights, on the Hugging Face hub or in a folder."""

import os
from pathlib import Path

from pgma.errors import PgmaError

HUB = "hub"
FOLDER_VARIABLE = "PGMA_WEIGHTS"


def find_weights(source: str, repo: str, filename: str) -> Path:
    """The weights file for a hub repository. `source` is "hub", a folder or a file."""
    name = Path(repo.rpartition("/")[2]) / filename
    advice = f"download https://huggingface.co/{repo}/resolve/main/{filename} and save it as"
    if source == HUB:
        source = os.environ.get(FOLDER_VARIABLE) or HUB
    if source != HUB:
        place = Path(source).expanduser()
        for path in (place, place / name, place / filename):
            if path.is_file():
                return path
        raise PgmaError(f"No weights for {repo} in {place}: {advice} {place / name}")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # Published weights never change, so a cached copy spares the round trip.
    if isinstance(cached := try_to_load_from_cache(repo, filename), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repo, filename))
    except Exception as error:  # The hub and its HTTP clients share no class of error.
        raise PgmaError(
            f"Could not fetch {repo}: {advice} FOLDER/{name}, then set {FOLDER_VARIABLE}=FOLDER."
        ) from error
