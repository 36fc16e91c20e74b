"""Text files, in the encodings that editors and spreadsheets save."""

from math import inf
from pathlib import Path

from charset_normalizer import from_bytes

from steadybeam.core.errors import require

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # the first that fits wins; cp1252 covers Latin-1


def read_text(path: Path) -> str:
    """The file's characters, with none replaced, no byte-order mark, and every line ending as a newline."""
    # A short table has too few words to be scored as a language, so no reading is dropped for looking odd.
    readings = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=inf, preemptive_behaviour=False)
    text = str(min(readings, key=lambda reading: ENCODINGS.index(reading.encoding), default="\0"))
    require("\0" not in text, f"'{path}' is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
