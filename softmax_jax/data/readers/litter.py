"""Files that a system or a tool leaves in a folder unasked, and that are no part of its content."""

import re

LITTER = re.compile(
    "|".join(
        [
            r"\.DS_Store|\._.*|\.localized|Icon\r|__MACOSX|\.AppleDouble",  # Finder
            r"\.Spotlight-V100|\.fseventsd|\.Trashes|\.TemporaryItems",
            r"(eh)?thumbs\.db|desktop\.ini|\$RECYCLE\.BIN|System Volume Information",  # Windows
            r"\.directory|\.Trash-\d+|lost\+found|\.nfs[0-9a-f]+|@eaDir",  # Linux, file servers
            r"\.ipynb_checkpoints|\.gitkeep|\.keep|\.gitignore",
        ]
    ),
    re.IGNORECASE,
)


def is_litter(name: str) -> bool:
    """Whether a file or a folder of this name says nothing about what its folder is used for."""
    return LITTER.fullmatch(name) is not None
