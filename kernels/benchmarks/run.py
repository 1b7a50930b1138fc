"""Print our kernels' times beside their peers' and the machine's limit.

Each suite_NAME.py beside this file gives `cases(isa)`. The peers come with the `bench` extra.
"""

import argparse
import importlib
import os
import subprocess
import sys
from pathlib import Path

from timing import Case, best_times

SUITES = sorted(p.stem.removeprefix("suite_") for p in Path(__file__).parent.glob("suite_*.py"))

# The libraries read these once, when they are loaded. ONNX Runtime has no such setting.
CAPS = {
    "best": {},
    "avx2": {
        "ISAPROOF_MAX_ISA": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "LIBXSMM_TARGET": "hsw",
        "OPENBLAS_CORETYPE": "Haswell",
    },
}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# Unless this is set, LIBXSMM turns it on, and oneDNN's OpenMP then ties the process to one core.
UNBOUND = {"OMP_PROC_BIND": "false"}


def report(case: Case, seconds: float) -> str:
    """One line for the case. Each ratio is the other's time over ours."""
    import isaproof_kernels as ik

    ik.set_num_threads(case.threads)
    case.ours()
    kernel = ik.last_kernel()
    times = best_times({"ours": case.ours, **case.peers, **case.limit}, seconds, case.threads)
    ours = times.pop("ours")
    rate = f" {case.ops / ours / 1e9:6.1f} G-op/s" if case.ops else ""
    others = "".join(f" | {name} {t * 1e6:.2f} ({t / ours:.2f}×)" for name, t in times.items())
    return f"{case.name:<40} {ours * 1e6:10.2f}{rate}{others}  [{kernel}]"


def measure(options: argparse.Namespace) -> None:
    """Run the suites in this process, whose environment is already set."""
    for name in options.suites:
        print(f"\n{name}, tier: {options.child}. Times in µs; above 1× we are faster.", flush=True)
        try:
            suite = importlib.import_module(f"suite_{name}")
        except ModuleNotFoundError as error:
            sys.exit(f"{error}. Install the peers: pip install './kernels[bench]'")
        for case in suite.cases(None if options.child == "best" else options.child):
            if options.match in case.name:
                print(report(case, options.seconds), flush=True)


def default_caps() -> list[str]:
    """AVX2 gets a run of its own only where the CPU has something better."""
    import isaproof_kernels as ik

    return ["best", "avx2"] if ik.cpu_features() & {"avx512f", "avx_vnni"} else ["best"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--isa", choices=CAPS, help="only this tier (default: the best, and AVX2)")
    parser.add_argument("--match", default="", help="only cases whose name holds this text")
    parser.add_argument("--seconds", type=float, default=1, help="time to spend on each case")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is named {min(unknown)}; choose from {', '.join(SUITES)}")
    options.suites = options.suites or SUITES
    if options.child:
        measure(options)
        return 0
    unset = {*CAPS["avx2"], "OPENBLAS_L2_SIZE"}
    clean = {name: value for name, value in os.environ.items() if name not in unset}
    for cap in [options.isa] if options.isa else default_caps():
        command = [sys.executable, __file__, *sys.argv[1:], "--child", cap]
        environment = clean | ONE_THREAD | UNBOUND | CAPS[cap]
        if status := subprocess.run(command, env=environment).returncode:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
