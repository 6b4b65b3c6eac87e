"""Time choroidkit as whole processes, and the baseline U-Net, in one run.

    python benchmarks/speed.py [DATA] [--inputs DIRECTORY] [--only WORD] [--cohort]

DATA adds the real scans. `--cohort` adds 2,000 and 20,000 scans, which take several minutes.
"""

import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

BENCHMARK_DIRECTORY = Path(__file__).absolute().parent
SCALE_FLAGS = "--axial-um 3.87 --lateral-um 11.33"
READER_INPUTS = ["volume.fds", "volume.vol", "volume.e2e", "xml", "volume.tif"]
# The cube repeats one B-scan, so the fovea's frame cannot be detected.
CUBE_FOVEA_FLAGS = "--fovea-frame 100 --fovea-column 100"
API_PREFIX = "python: import choroidkit; choroidkit."
# (name, B-scan count, command). A case named "then ..." reuses the previous case's results.
CASES = [
    ("import torch", 0, "python: import torch"),
    ("--help", 0, "--help"),
    ("one B-scan, CVI", 1, "quantify one.dcm --cvi"),
    ("one B-scan, CVI, API", 1, f"{API_PREFIX}quantify('one.dcm', cvi=True)"),
    ("volume, CVI", 256, "quantify volume.dcm --cvi"),
    ("then again", 256, "quantify volume.dcm --cvi"),
    ("then its report", 256, "report"),
    ("then the retina and a grid", 256, "quantify --retina --grid 8x8"),
    ("then NIfTI", 256, "export --to nifti"),
    ("volume, CVI, API", 256, f"{API_PREFIX}quantify('volume.dcm', cvi=True)"),
    ("volume, CVI and vessels", 256, "quantify volume.dcm --cvi --vessels"),
    ("volume, direct", 256, "estimate volume.dcm --method direct"),
    ("volume, graph", 256, "estimate volume.dcm --method graph"),
    ("100 frames, CVI", 100, "quantify volume-100.dcm --cvi"),
    ("1,000 frames, CVI", 1000, "quantify volume-1000.dcm --cvi"),
    ("radial set, CVI", 18, "quantify radial --reader svision --cvi"),
    ("20 radial sets, CVI", 360, "quantify radials --reader svision --cvi"),
    ("20 JPEG 2000 volumes, CVI", 640, "quantify twenty-jpeg2000.dcm --cvi"),
    ("20 .fda volumes, CVI", 640, "quantify twenty-volume.fda --cvi"),
    ("1,000 images, CVI", 1000, f"quantify loose --cvi {SCALE_FLAGS}"),
    ("then again", 1000, f"quantify loose --cvi {SCALE_FLAGS}"),
    ("then their report", 1000, "report"),
    ("study of 200 images, CVI", 200, "quantify study.csv --cvi"),
    ("then summarise", 200, "summarise --by arm"),
    ("then change", 200, "change"),
    ("then the workbook", 200, "export --to xlsx"),
    ("evaluate, 100 images", 100, "evaluate manifest.csv"),
    *((f"reader: {name}, CVI", 32, f"quantify {name} --cvi") for name in READER_INPUTS),
    ("reader: Zeiss cube, CVI", 200, f"quantify 'Macular Cube_OD.img' --cvi {CUBE_FOVEA_FLAGS}"),
]
REAL_CASES = [
    ("real volume, CVI", 145, "quantify {}/drusen-volume --cvi"),
    ("1,312 real lines, CVI", 1312, "quantify {}/clinic/list.csv --cvi"),
]
COHORT_SIZES = (2000, 20_000)
COHORT_CASES = [
    (name, count, f"quantify cohort-{count} --method graph --axial-um 8 --lateral-um 33")
    for count in COHORT_SIZES
    for name in (f"cohort of {count:,}", "then again")
]


def time_command(command):
    """Return the duration in s, and the peak memory in MB of the process and its workers."""
    code = command.removeprefix("python: ")
    arguments = ["-c", code] if code != command else ["-m", "choroidkit", *shlex.split(command)]
    start, peak_bytes = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen([sys.executable, *arguments], stdout=log, stderr=log)
        processes, poll_count = [process], 0
        while process.poll() is None:
            with suppress(psutil.Error):
                processes = processes if poll_count % 50 else [process, *process.children(True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
            poll_count += 1
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
        # Single scans may fail, but a run that measured nothing has no meaningful duration.
        if process.returncode and b" ok, " not in output:
            sys.exit(output.decode())
    return seconds, peak_bytes / 1e6


def time_baseline(memory_format):
    runs = [
        subprocess.check_output(
            [sys.executable, BENCHMARK_DIRECTORY / "baseline_unet.py", memory_format]
        )
        for _ in range(5)
    ]
    return statistics.median(map(float, runs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=lambda path: Path(path).absolute())
    parser.add_argument("--inputs", type=Path, help="keep the inputs here, for the next run")
    parser.add_argument("--only", default="")
    parser.add_argument("--cohort", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_path:
        input_directory = arguments.inputs or Path(temporary_path)
        input_directory.mkdir(exist_ok=True)
        os.chdir(input_directory)
        import inputs

        if not Path("manifest.csv").exists():
            inputs.write_inputs()
        if arguments.cohort and not Path("cohort-20000").exists():
            for count in COHORT_SIZES:
                inputs.write_cohort(count)
        baseline_ms = time_baseline("default")
        print(
            f"Stand-in: {baseline_ms:.0f} ms a B-scan; "
            f"{time_baseline('channels-last'):.0f} channels-last\n"
        )
        print(
            "| Work | Seconds | ms a B-scan | Times the stand-in | Peak MB |\n|---|--:|--:|--:|--:|"
        )
        is_selected, data_argument = False, shlex.quote(str(arguments.data))
        real_cases = [
            (*case, command.format(data_argument))
            for *case, command in REAL_CASES
            if arguments.data
        ]
        for name, count, command in CASES + real_cases + COHORT_CASES * arguments.cohort:
            is_follow_up = name.startswith("then")
            is_selected = is_selected if is_follow_up else arguments.only in name
            if not is_selected:
                continue
            runs = []
            for _ in range(1 if is_follow_up or count > 256 else 3):
                if not is_follow_up:
                    shutil.rmtree("choroidkit-out", ignore_errors=True)
                runs.append(time_command(command))
            seconds, peak_mb = statistics.median_low(runs)
            rate = " | "
            if count > 1:
                rate = f"{1000 * seconds / count:.1f} | {baseline_ms * count / 1000 / seconds:.1f}"
            print(f"| {name} | {seconds:.2f} | {rate} | {peak_mb:.0f} |", flush=True)
        os.chdir(BENCHMARK_DIRECTORY)


if __name__ == "__main__":
    main()
