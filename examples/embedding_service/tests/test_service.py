"""Runs `embed` as a user would, and judges it by a plain run of ONNX Runtime."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import service
from embed_file import WINDOW, read_lines
from model import Problem, load_model
from numpy.typing import NDArray
from plain import Plain, download, sample

EMBED = Path(__file__).parents[1] / "embed"
SPY = str(Path(os.environ["EMBED_WORKER"]).with_name("libspy.so"))
LINES = sample(300)

Rows = NDArray[np.float32]


@pytest.fixture(scope="session")
def plain() -> Plain:
    return Plain(threads=1)


@pytest.fixture(scope="session")
def expected(plain: Plain) -> Rows:
    return plain.embed(LINES)


@pytest.fixture(autouse=True)
def scratch(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("\n".join(LINES) + "\n", "utf-8")


@contextlib.contextmanager
def running(*arguments: str, **how: Any) -> Iterator[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    command = [str(EMBED), "--workers=2", "--threads=1", f"--model={download()}", *arguments]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, **how) as run:
        try:
            yield run
        finally:
            run.kill()


def embed(*arguments: str, status: int = 0, stdin: str = "", **variables: str) -> str:
    with running(*arguments, env=os.environ | variables) as run:
        said = "".join(run.communicate(stdin))
    assert run.returncode == status, said
    assert "Traceback" not in said, said
    return said


def assert_saved(expected: Rows, path: str = "in.npy") -> None:
    np.testing.assert_allclose(np.load(path), expected, rtol=0, atol=1e-4, strict=True)


def wait_for_rows(run: subprocess.Popen[str], rows: int) -> list[int]:
    """Polls until so many rows have been written. Returns the workers' ids."""
    while not any(path.stat().st_size > rows * 384 * 4 for path in Path().glob(".embed-*")):
        assert run.poll() is None, run.communicate()
        time.sleep(0.002)
    lists = Path(f"/proc/{run.pid}/task").glob("*/children")
    return [int(pid) for children in lists for pid in children.read_text().split()]


def test_rows_match_a_plain_run(expected: Rows) -> None:
    said = embed("in.txt", "--model=Xenova/all-MiniLM-L6-v2")
    assert_saved(expected)
    assert "300/300" in said and "float32[300, 384]" in said
    assert np.abs(np.diff(expected, axis=0)).max(axis=1).min() > 0.01  # so a swap would show


def test_like_sentences_get_like_rows() -> None:
    text = "A cat sits on the mat.\nA kitten lies on a rug.\nStock prices fell sharply.\n"
    embed("/dev/stdin", "-o", "out.npy", stdin=text)
    cat, kitten, stocks = np.load("out.npy")
    assert cat @ kitten > 0.4 and cat @ stocks < 0.2


def test_a_worker_killed_half_way_changes_no_row(plain: Plain) -> None:
    lines = [str(number) for number in range(WINDOW + 200)]
    Path("in.txt").write_text("\n".join(lines))
    with running("in.txt") as run:
        workers = wait_for_rows(run, len(lines) // 2)
        assert len(workers) == 2
        os.kill(workers[0], signal.SIGKILL)
        said = run.communicate()[1]
    assert run.returncode == 0 and "killed by signal 9" in said, said
    assert_saved(plain.embed(lines, 64, sort=True))


def test_the_only_worker_killed_with_a_batch_in_hand_changes_no_row(expected: Rows) -> None:
    Path("token").touch()
    said = embed("in.txt", "--workers=1", LD_PRELOAD=SPY, SPY_KILL="token")
    assert not Path("token").exists() and "killed by signal 9" in said
    assert_saved(expected)


def offset_in_pool(pid: int, address: int) -> tuple[str, int]:
    """The pool's inode, and where in that file the address lies."""
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, access, offset, _, inode, *name = line.split()
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= address < end:
            assert access == "rw-s" and "memfd:" in name[0], line
            return inode, address - start + int(offset, 16)
    raise AssertionError(f"process {pid} has not mapped {address:#x}")


def test_the_runtime_writes_the_callers_own_reply(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("LD_PRELOAD", SPY)
    monkeypatch.setenv("SPY_LOG", "bound")
    with service.start(load_model(str(download())), workers=1) as embedder:
        request = embedder.tokenize("Written once, and read in place.")
        hidden = embedder.client.call(request)["hidden"].numpy()
        ours = {
            name: offset_in_pool(os.getpid(), array.ctypes.data)
            for name, array in {**request, "last_hidden_state": hidden}.items()
        }
        theirs = {
            name: offset_in_pool(int(pid), int(address, 16))
            for pid, name, address in map(str.split, Path("bound").read_text().splitlines())
        }
    # The batcher copies the inputs within the pool, since it may have to retry them.
    assert theirs["last_hidden_state"] == ours["last_hidden_state"]
    assert {name: place[0] for name, place in theirs.items()} == {
        name: place[0] for name, place in ours.items()
    }
    assert hidden.shape == (1, 10, 384) and hidden.std() > 0.1


def test_odd_lines_keep_their_rows(plain: Plain) -> None:
    long = " ".join(LINES) * 40
    lines = ["first", "", "", "  ", long, "x" * 100_000, "one\u2028line\x0cstill", "", "last"]
    Path("in.txt").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    assert "1 of the lines reached --max-tokens 256" in embed("in.txt")
    assert_saved(plain.embed(lines))


@pytest.mark.parametrize(
    ("content", "encoding", "lines"),
    [
        (b"\xef\xbb\xbfa\r\n\r\nb\r\n", None, ["a", "", "b"]),
        (b"a\nb", None, ["a", "b"]),
        (b"a\n\n", None, ["a", ""]),
        (b"\n", None, [""]),
        (b"\xef\xbb\xbf", None, []),
        ("é\r\nb\r\n".encode("utf-16"), "utf-16", ["é", "b"]),
        ("\ufeffé\r\nb\r\n".encode("utf-16-le"), None, ["é", "b"]),
        ("\ufeffé\rb".encode("utf-16-be"), None, ["é", "b"]),
        ("é\r\nb\r\n".encode("utf-16-le"), "utf-16-le", ["é", "b"]),
        ("é\nb\n".encode("utf-32"), "utf-32", ["é", "b"]),
        (b"\xef\xbb\xbfa\n", "utf-8", ["a"]),
    ],
)
def test_reads_these_lines(content: bytes, encoding: str | None, lines: list[str]) -> None:
    Path("in.txt").write_bytes(content)
    assert read_lines(Path("in.txt"), encoding) == lines


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("one\r\ntwo\r\n".encode("utf-16-le"), "line 1: there is a NUL byte.*UTF-16 without"),
        ("one\r\ntwo\r\n".encode("utf-32"), "line 1: there is a NUL byte.*UTF-32"),
        (b"one\ntwo\0", "line 2: there is a NUL byte"),
        ("one\r\ntwo".encode("utf-16")[:-1], "line 2: byte 0x6f is not utf-16"),
    ],
)
def test_refuses_what_it_would_misread(content: bytes, message: str) -> None:
    Path("in.txt").write_bytes(content)
    with pytest.raises(Problem, match=message):
        read_lines(Path("in.txt"), None)


def test_a_later_run_computes_only_what_is_new(expected: Rows) -> None:
    Path("half.txt").write_text("\n".join(LINES[::2]), "utf-16")
    embed("half.txt", "--cache=kept")
    known = sum(line in LINES[::2] for line in LINES)
    assert f"{known} of the 300 lines were in the cache" in embed("in.txt", "--cache=kept")
    assert_saved(expected)
    first = np.load("in.npy")
    assert "300 of the 300 lines" in embed("in.txt", "--cache=kept")
    np.testing.assert_array_equal(np.load("in.npy"), first)


def test_the_cache_tells_models_and_lengths_apart() -> None:
    Path("in.txt").write_text("short\nthis line has more than six tokens in it\n")
    Path("tokenizer.json").symlink_to(download() / "tokenizer.json")
    Path("model.onnx").symlink_to(download() / "onnx/model.onnx")
    run = ("in.txt", "--cache=kept", "--model=.")
    assert "0 of the 2 lines" in embed(*run)
    assert "1 of the 2 lines" in embed(*run, "--max-tokens=6")
    said = embed(*run, "--max-tokens=6")
    assert "2 of the 2 lines" in said and "1 of the lines reached --max-tokens 6" in said
    Path("model.onnx.data").write_text("other weights")
    assert "0 of the 2 lines" in embed(*run)


def test_an_empty_file_gives_no_rows() -> None:
    Path("in.txt").write_text("")
    embed("in.txt")
    assert_saved(np.empty((0, 384), np.float32))


def test_bytes_that_are_not_utf_8_need_their_encoding(plain: Plain) -> None:
    Path("in.txt").write_bytes("tea\r\n\r\ncafé\r\n".encode("cp1252"))
    said = embed("in.txt", status=1)
    assert "line 3: byte 0xe9" in said and "--encoding" in said
    assert os.listdir() == ["in.txt"]
    embed("in.txt", "--encoding=cp1252")
    assert_saved(plain.embed(["tea", "", "café"]))


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ("missing.txt", 2, "there is no file missing.txt"),
        ("in.txt -o in.txt", 2, "would replace in.txt"),
        ("in.txt -o .", 2, "not a plain file"),
        ("in.txt -o missing/out.npy", 2, "missing or read-only"),
        ("in.txt --workers 0", 2, "from 1 up"),
        ("in.txt --onnxruntime .", 1, "lacks onnxruntime_cxx_api.h"),
        ("in.txt --encoding klingon", 1, "Give --encoding"),
        ("in.txt --cache in.npy", 1, "cannot use the cache in in.npy"),
        ("in.txt --model .", 1, "has no model.onnx"),
        ("in.txt --model ./missing", 1, "is no folder"),
        ("in.txt --max-tokens 2", 1, "no room for text"),
        ("in.txt --max-tokens 513", 1, "Lower --max-tokens"),
    ],
)
def test_a_mistake_is_explained_and_loses_nothing(arguments: str, status: int, text: str) -> None:
    Path("in.npy").write_text("earlier")
    assert text in " ".join(embed(*arguments.split(), status=status).split())
    assert sorted(os.listdir()) == ["in.npy", "in.txt"]
    assert Path("in.npy").read_text() == "earlier"


def test_without_conda_it_names_the_other_way(tmp_path: Path) -> None:
    Path("bin").mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("micromamba", "mamba", "conda"):
            Path("bin", program.name).symlink_to(program)
    unset = dict.fromkeys(("MAMBA_EXE", "CONDA_EXE", "ONNXRUNTIME_DIR"), "")
    folders = {"PATH": f"{tmp_path}/bin", "TENSORHOP_EMBED_BUILD": f"{tmp_path}/build"}
    said = embed("in.txt", status=1, stdin="", **unset, **folders)
    assert "neither micromamba nor conda" in said and "--onnxruntime FOLDER" in said


def test_a_model_that_does_not_load_is_named() -> None:
    Path("tokenizer.json").symlink_to(download() / "tokenizer.json")
    Path("model.onnx").write_text("not a model")
    assert "worker for model.onnx: " in embed("in.txt", "--model=.", status=1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_the_earlier_result(number: int) -> None:
    Path("in.txt").write_text("\n".join(LINES * 100), "utf-8")
    Path("in.npy").write_text("earlier")
    with running(
        "in.txt",
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),  # as in a background job
    ) as run:
        workers = wait_for_rows(run, 1)
        os.killpg(run.pid, number)  # as a terminal does
        said = run.communicate()[1]
    assert run.returncode == 130 and "Traceback" not in said, said
    assert sorted(os.listdir()) == ["in.npy", "in.txt"]
    assert Path("in.npy").read_text() == "earlier"
    assert workers and not any(Path(f"/proc/{pid}").exists() for pid in workers)
