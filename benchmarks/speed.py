"""Times each feature through its interfaces, on small and large inputs, beside its peers.

    python benchmarks/speed.py DATA_FOLDER [FEATURE...] --release OTHER_PYTHON

The folder has dblp/, static/ and streams/. Whole commands are set beside the installation that OTHER_PYTHON runs.
The peers need: pip install loguru einops && pip install --no-deps spikingjelly norse
"""

import argparse
import importlib
import os
import sys
from pathlib import Path

from spikeloom.base.units import seconds_text

FEATURES = "layers", "streams", "gsat", "spikenet", "commands"
_ONLY_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+avx,+fma,+bmi,+bmi2,+popcnt,+lzcnt,+sse4.2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    parser.add_argument("features", nargs="*", default=FEATURES, help=f"default: {' '.join(FEATURES)}")
    parser.add_argument("--release", help="the interpreter of another installation")
    parser.add_argument("--avx2", action="store_true", help="limit Spikeloom and PyTorch alike to AVX2")
    arguments = parser.parse_args()
    if arguments.avx2 and not _ONLY_AVX2.items() <= os.environ.items():  # the libraries read these as they load
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | _ONLY_AVX2)
    for feature in arguments.features:
        for job, own, peers in importlib.import_module(f"speed_{feature}").races(arguments.folder, arguments.release):
            print(f"{feature}: {job}")
            for name, seconds in {**own, **peers}.items():
                lead = f"{min(peers.values()) / seconds:6.2f} times the fastest peer" if peers and name in own else ""
                print(f"    {name:44} {seconds_text(seconds):>9}  {lead}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
