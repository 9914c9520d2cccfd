"""The command line. It needs no packages, so `embed` can run it before it installs any."""

import argparse
import os
from pathlib import Path

MODEL = "Xenova/all-MiniLM-L6-v2"


def positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text} is out of range. Give a whole number from 1 up.")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="embed",
        usage="embed FILE [options]",
        description="Embeds each line of a text file, and saves the rows as a .npy.",
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="the text; /dev/stdin reads a pipe")
    add("-o", "--output", type=Path, metavar="FILE", help="default: FILE with the suffix .npy")
    add("--encoding", metavar="NAME", help="of FILE (default: UTF-8, or UTF-16 if it is marked)")
    add("--cache", type=Path, metavar="DIR", help="keeps the rows there, for later runs")
    add("--model", default=MODEL, help=f"a folder, or a name on Hugging Face (default: {MODEL})")
    add("--max-tokens", type=positive, default=256, metavar="N", help="in a line (default: 256)")
    add("--workers", type=positive, metavar="N", help="default: one for each core, up to 8")
    add("--threads", type=positive, metavar="N", help="in each worker (default: its share)")
    add(
        "--onnxruntime",
        default=os.environ.get("ONNXRUNTIME_DIR", ""),
        metavar="FOLDER",
        help="holds include/ and lib/ (default: $ONNXRUNTIME_DIR, or a download from conda-forge)",
    )
    options = parser.parse_args()

    if not os.path.exists(options.file) or options.file.is_dir():
        parser.error(f"there is no file {options.file}. Name a text file, with one text a line.")
    if options.output is None:
        if not options.file.is_file() or options.file.parts[:2] == ("/", "dev"):
            parser.error(f"{options.file} is a stream. Name the result with --output.")
        options.output = options.file.with_suffix(".npy")
    if os.path.exists(options.output):
        if not options.output.is_file():
            parser.error(f"{options.output} is not a plain file. Give --output a file's name.")
        if options.output.samefile(options.file):
            parser.error(f"the result would replace {options.file}. Give --output another name.")
    if not os.access(options.output.resolve().parent, os.W_OK):
        parser.error(f"the folder of {options.output} is missing or read-only. Change --output.")

    cores = len(os.sched_getaffinity(0))
    options.workers = options.workers or min(max(cores // (options.threads or 1), 1), 8)
    options.threads = options.threads or max(cores // options.workers, 1)
    return options


if __name__ == "__main__":
    print(f"onnxruntime={parse().onnxruntime}")
