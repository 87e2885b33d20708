"""llama.cpp's quantiser, from our build folder."""

import subprocess
from pathlib import Path


def quantize(build: Path, source: Path, target: Path, kind: str) -> None:
    """Write `target` whole or not at all."""
    draft = target.with_suffix(".partial")
    result = subprocess.run([build / "llama-quantize", source, draft, kind], capture_output=True, check=False)
    if result.returncode != 0:
        draft.unlink(missing_ok=True)
        raise SystemExit(f"cannot quantise {source}:\n{result.stderr[-2000:].decode(errors='replace')}")
    draft.replace(target)
