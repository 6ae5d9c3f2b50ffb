"""The CUDA agent and its replay script, over a stand-in driver whose kernels really fault."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

START = """
import ctypes, struct, numpy as np, torch
from torch import Tensor, launch
x = Tensor(np.arange(1000) + 0.25)  # x
y = Tensor(np.zeros(1000))  # y
"""


@pytest.fixture
def fenced(watch, host_cuda):
    def run(body, *options, **env):
        program = START + textwrap.dedent(body)
        return watch(program, "--fence", "--no-checks", *options, env={**host_cuda, **env})

    return run


def test_a_sound_program_gives_the_same_and_no_finding(fenced):
    done = fenced("""
        for n in range(1, 1000, 3):
            part = Tensor(np.zeros(n))
            launch("add", 4, 256, x, part, n)
            assert (part.numpy() == np.arange(n) + 1.25).all()
        torch.state.allocator.empty_cache()
        print(torch._C._cuda_memoryStats(0)["allocated_bytes"]["all"]["current"])
    """)
    assert (done.code, done.out, done.report["verdict"]) == (0, "11988\n", "pass")
    metrics = done.result("run.fence")["metrics"]
    assert metrics == {"launches": 333, "allocations": 335, "fenced_share": 1}


def test_an_overrun_names_the_kernel_the_lines_and_the_buffer(fenced, watch):
    done = fenced('launch("add", 4, 256, Tensor(np.zeros(1024)), y, 1024)  # launch\ny.numpy()')
    metrics, finding = done.result("run.fence")["metrics"], done.finding()
    assert (done.code, done.cause, finding["code"], finding["argument"]) == (
        1,
        "code",
        "out-of-bounds",
        "2",
    )
    assert (metrics["kernel"], metrics["grid"], metrics["block"]) == (
        "add(float const*, float*, int)",
        "4,1,1",
        "256,1,1",
    )
    assert (metrics["launched_at"], metrics["allocated_at"]) == (
        watch.line("launch"),
        watch.line("y"),
    )
    assert metrics["buffer_bytes"] == 4000


def test_a_fault_that_the_program_never_hears_of_gives_1(fenced):
    done = fenced('launch("add", 4, 256, x, y, 1001)')
    assert (done.code, done.result("run.command")["metrics"]["exit_code"]) == (1, 0)


@pytest.mark.parametrize(
    ("start", "count", "options", "offset"),
    [(0, 1002, (), 4004), (-1, 1, (), -1), (0, 1002, ("--fence-budget", "0"), 4004)],
)
def test_canaries_cover_what_the_fence_cannot(fenced, start, count, options, offset):
    body = f'launch("fill", 4, 256, Tensor(np.zeros(1001)), {start}, {count})\nprint("went on")'
    done = fenced(body, "--capture", "out", *options)
    assert (done.code, done.out, done.result("run.fence")["metrics"]["offset"]) == (1, "", offset)
    assert done.result("run.capture")["metrics"]["confirmed"]


@pytest.mark.parametrize("given_before", [False, True])
def test_earlier_damage_is_neither_erased_nor_blamed_on_the_next_kernel(fenced, given_before):
    done = fenced(f"""
        z = Tensor(np.zeros(1001))
        launch("add", 4, 256, x, {"z" if given_before else "y"}, 1000)
        launch("fill", 1, 1, z, 1001, 1, library=True)
        launch("add", 4, 256, x, z, 1000)
        print("went on")
    """)
    assert (done.code, done.out, done.report["verdict"]) == (0, "went on\n", "warn")
    (finding,) = done.result("run.fence")["findings"]
    assert (finding["code"], finding["blame"]) == ("write-in-padding", "unknown")
    assert "byte 4,004, past the end of a buffer of 4,004 bytes" in finding["message"]


def test_a_librarys_write_in_the_padding_does_not_hide_the_users(fenced, watch):
    done = fenced("""
        launch("fill", 1, 1, z := Tensor(np.zeros(1001)), 1001, 1, library=True)
        launch("add", 4, 256, Tensor(np.zeros(1002)), z, 1002)  # launch
    """)
    assert done.cause == "code"
    assert done.result("run.fence")["metrics"]["launched_at"] == watch.line("launch")


def test_a_refused_launch_does_not_erase_earlier_damage(fenced):
    body = """
        launch("fill", 1, 32, z := Tensor(np.zeros(1144)), 1144, 9, library=True)
        try: launch("add", 1, 2000, x, z, 1000)
        except RuntimeError: pass
    """
    assert fenced(body, "--fence-budget", "0").finding()["code"] == "out-of-bounds"


@pytest.mark.parametrize(("count", "verdict"), [(8, "warn"), (9, "fail")])
def test_a_librarys_write_is_a_fault_from_the_end_of_the_padding(fenced, count, verdict):
    body = f'launch("fill", 1, 32, Tensor(np.zeros(1144)), 1144, {count}, library=True)'
    assert fenced(body, "--fence-budget", "0").report["verdict"] == verdict


@pytest.mark.parametrize(
    ("start", "count", "code"),
    [(1000, 24, "fence-alignment"), (1000, 25, "out-of-bounds"), (-1, 1002, "out-of-bounds")],
)
def test_a_librarys_write_is_blamed_only_outside_the_padding(fenced, start, count, code):
    done = fenced(f'launch("fill", 4, 256, y, {start}, {count}, library=True)')
    assert done.finding()["code"] == code


def test_an_event_loop_hears_of_a_signal_once(fenced):
    done = fenced("""
        import asyncio, os, threading
        async def main():
            got = []
            asyncio.get_running_loop().add_signal_handler(15, got.append, 1)
            for n in range(10):
                threading.Timer(0.001, os.kill, (os.getpid(), 15)).start()
                while len(got) <= n:
                    for _ in range(500):
                        torch.state.allocator.free(torch.state.allocator.allocate(4, 0, 0), 4, 0, 0)
                    await asyncio.sleep(0)
            await asyncio.sleep(0.1)
            print(len(got))
        asyncio.run(main())
    """)
    assert done.out == "10\n"


def test_a_process_that_goes_round_the_frameworks_is_not_called_clean(fenced):
    child = "import ctypes; ctypes.CDLL('libcuda.so.1').cuCtxSetCurrent(1)"
    done = fenced(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])")
    assert done.finding()["code"] == "unwatched-other-framework"


def test_the_front_edge(fenced):
    body = 'launch("gather", 1, 1, x, Tensor([-1], "int32"), y)'
    assert fenced(body).code == 0
    done = fenced(body, "--fence-edge", "start", "--capture", "out")
    assert (done.code, done.finding()["argument"]) == (1, "1")


@pytest.mark.parametrize("churn", [0, 20_000])
def test_a_use_after_free_is_caught_however_many_frees_came_before(fenced, watch, churn):
    done = fenced(f"""
        for _ in range({churn}):
            Tensor([1, 2, 3, 4])
        launch("add", 4, 256, x, y, 1000)
        address = struct.pack("Q", x.address)
        del x  # freed
        others = [Tensor(np.zeros(1000)) for _ in range(10)]
        launch("add", 4, 256, address, y, 1000)
    """)
    assert done.finding()["code"] == "use-after-free"
    assert done.result("run.fence")["metrics"]["freed_at"] == watch.line("freed")


@pytest.mark.parametrize(
    "call",
    [
        'launch("in_view", 4, 256, struct.pack("iQ", 1001, y.address))',
        'launch("in_table", 4, 256, Tensor([y.address], "uint64"))',
    ],
)
def test_pointers_in_structs_and_tables_are_relocated(fenced, watch, call):
    done = fenced(call, "--capture", "out")
    assert done.result("run.fence")["metrics"]["allocated_at"] == watch.line("y")
    metrics = done.result("run.capture")["metrics"]
    assert (metrics["confirmed"], metrics["data_bytes"]) == (True, 0)


def test_only_the_data_that_the_fault_needs_is_kept(fenced, gpudiag, host_cuda):
    body = 'launch("gather", 1, 4, x, Tensor([0, 1, 50_000, 2], "int32"), y)'
    assert "--capture keeps that" in fenced(body).finding()["action"]
    done = fenced(body, "--capture", "out")
    assert (done.finding()["argument"], done.finding("run.capture")["code"]) == ("1", "holds-data")
    folder = gpudiag.folder / "out"
    assert sorted(os.listdir(folder)) == ["buffer-1.bin", "kernel.cubin", "launch.json", "repro.py"]
    environ = {"LD_LIBRARY_PATH": str(host_cuda["LD_LIBRARY_PATH"])}
    replay = subprocess.run([sys.executable, folder / "repro.py"], env=environ, capture_output=True)
    assert (replay.returncode, b"CUDA_ERROR_ILLEGAL_ADDRESS" in replay.stdout) == (1, True)
    assert str(gpudiag.folder) not in json.dumps(json.loads((folder / "launch.json").read_text()))


def test_the_address_in_an_xid_names_the_buffer(fenced, watch, tmp_path):
    (tmp_path / "root/dev").mkdir(parents=True)
    (tmp_path / "root/dev/kmsg").touch()
    done = fenced(
        """
        launch("gather", 1, 1, x, Tensor([50_000], "int32"), y)
        high, low = divmod((x.address + 200_000) // 4096 * 4096, 1 << 32)
        said = f"NVRM: Xid (PCI:0000:01:00): 31, MMU Fault: faulted @ {high:#x}_{low:08x}."
        print(f"4,1,1,-;{said}", file=open("root/dev/kmsg", "w"))
        """,
        GPUDIAG_SYSROOT=tmp_path / "root",
    )
    assert done.result("run.fence")["metrics"]["allocated_at"] == watch.line("x")
    assert (done.cause, done.result("run.xid")["metrics"]) == ("code", {"xids": 1})


@pytest.mark.parametrize(
    ("count", "status", "cause"), [(1024, "skip", "undecided"), (1025, "fail", "code")]
)
def test_a_library_may_read_up_to_the_usual_alignment(fenced, count, status, cause):
    done = fenced(
        f'launch("add", 8, 256, x, Tensor(np.zeros(2048)), {count}, library=True)\ny.numpy()'
    )
    assert (done.result("run.fence")["status"], done.cause) == (status, cause)
    assert "libcublas's kernel" in done.finding()["message"]


@pytest.mark.parametrize("then", ['launch("add", 1, 1, y, y, 1)', "del x; y.numpy()", ""])
def test_a_librarys_kernel_is_named_whoever_hears_of_its_fault(fenced, watch, then):
    done = fenced(f"""
        launch("add", 1, 1, x, y, 1, library=True)
        launch("add", 8, 256, x, Tensor(np.zeros(2048)), 2048, library=True)  # launch
        {then}
    """)
    metrics = done.result("run.fence")["metrics"]
    assert (metrics["launched_at"], metrics["allocated_at"]) == (
        watch.line("launch"),
        watch.line("x"),
    )
    assert done.finding()["code"] == "out-of-bounds"


def test_with_the_usual_alignment_that_library_runs(fenced):
    body = 'launch("add", 4, 256, x, Tensor(np.zeros(1024)), 1024, library=True)'
    assert fenced(body, "--fence-align", "512").report["verdict"] == "pass"


def test_a_refused_launch_gets_its_limit(fenced):
    done = fenced('launch("add", 1, 15_000, x, y, 1000)')
    assert "15,000 threads; this device allows 1,024" in done.finding()["message"]
    handled = fenced('try: launch("add", 1, 2000, x, y, 1000)\nexcept RuntimeError: pass')
    assert (done.code, handled.code, handled.report["verdict"]) == (1, 0, "warn")


def test_past_the_budget_small_buffers_get_canaries(fenced):
    body = "kept = [Tensor([n]) for n in range(3998)]\nassert kept[-1].numpy() == 3997"
    done = fenced(body, "--fence-budget", "80M")
    assert (done.code, done.result("run.fence")["metrics"]["fenced_share"]) == (0, 0.01)


def test_memory_that_is_free_is_given_back_before_it_runs_out(fenced):
    done = fenced("""
        for n in range(3, 30):
            torch.state.allocator.free(torch.state.allocator.allocate(n << 25, 0, 0), 0, 0, 0)
    """)
    assert done.report["verdict"] == "pass"


@pytest.mark.parametrize("fault", ["Tensor(np.zeros(1001)), 0, 1002", "y, 0, 1001"])
def test_the_fence_alone_finds_a_fault_and_names_no_kernel(fenced, fault):
    done = fenced(f'launch("fill", 4, 256, {fault})', "--fence-only")
    assert (done.code, done.result("run.fence")["status"]) == (1, "fail")
    assert "kernel" not in done.result("run.fence")["metrics"]
    assert done.finding()["blame"] == "unknown"  # it could have been a library


@pytest.mark.parametrize(
    ("body", "env", "code"),
    [
        (
            "torch.driver.cuStreamBeginCapture(77)\n"
            'launch("add", 1, 1, Tensor([1], stream=77), y, 1, stream=77)',
            {},
            "graph",
        ),
        ('launch("add", 1, 1, struct.pack("Q", torch.plain(4)), y, 1)', {}, "foreign-memory"),
        ('launch("in_view", 1, 1, struct.pack("iQ", 1, torch.plain(4)))', {}, "foreign-memory"),
        (
            "kept = [Tensor([1]) for _ in range(200)]\n"
            'launch("fill", 1, 1, struct.pack("Q", kept.pop().address), 0, 1)',
            {},
            "freed-unfenced",
        ),
        ("", {"FAKE_TORCH": "3.0"}, "unknown-version"),
        ("torch.state.allocator.allocate(3 << 30, 0, 0)", {}, "out-of-memory"),
        ("import os; os.kill(os.getpid(), 9)", {}, "cut-short"),
        ('exit("CUDAPluggableAllocator does not yet support snapshot")', {}, "unsupported"),
        ("", {"FAKE_NO_MAPPING": "1"}, "no-mapping"),
        ('ctypes.c_int.in_dll(torch.driver, "busy").value = 1', {}, "still-running"),
        ('exit("CUDA error: an illegal memory access was encountered")', {}, "unplaced"),
    ],
)
def test_what_was_not_watched_is_not_called_clean(fenced, body, env, code):
    done = fenced(body, **env)
    assert done.result("run.fence")["skip_reason"] == "blocked"
    assert done.finding()["code"] == f"unwatched-{code}"


def test_an_error_of_the_agent_is_told_and_the_program_goes_on(fenced, gpudiag):
    gpudiag.damage("inject/python/cuda/watcher.py", "self._guarded.append(block)", "{}['planted']")
    done = fenced('for _ in range(2): launch("add", 4, 256, x, y, 1000)\nprint(y.numpy()[0])')
    assert (done.code, done.out, done.report["verdict"]) == (0, "1.25\n", "incomplete")
    assert "KeyError: 'planted'" in done.finding()["message"]


def test_without_cupti_the_fence_holds_and_names_no_kernel(fenced, gpudiag):
    gpudiag.damage("inject/python/cuda/cupti.py", "in candidates(folders)", "in ['/none.so']")
    done = fenced('launch("add", 4, 256, x, y, 1000)')
    assert (done.report["verdict"], done.finding()["code"]) == ("warn", "unwatched-no-cupti")
    done = fenced('launch("add", 4, 256, x, y, 1001)')
    codes = [finding["code"] for finding in done.result("run.fence")["findings"]]
    assert (done.code, codes) == (1, ["out-of-bounds", "unwatched-no-cupti"])


def test_another_cupti_subscriber(watch, host_cuda):
    profiler = """
import ctypes
listener = ctypes.CFUNCTYPE(None)(lambda: None)
ctypes.CDLL("libcupti.so.13").cuptiSubscribe(None, listener)
"""
    done = watch(profiler + START, "--fence", env=host_cuda)
    assert (done.report["verdict"], done.finding()["code"]) == ("warn", "unwatched-cupti-taken")


def test_a_forked_child_may_free_its_parents_buffers(fenced):
    done = fenced("import os\nif not os.fork():\n    del x\n    os._exit(0)\nos.wait()")
    assert done.result("run.fence")["metrics"]["allocations"] == 2


def test_a_free_after_the_interpreter_has_gone_does_not_crash(fenced):
    done = fenced("ctypes.CDLL(None).on_exit(torch.state.allocator.free, None)")
    assert done.code == 0


def test_ctrl_c_is_not_lost_in_a_callback(fenced):
    done = fenced(f"""
        import os, threading
        for _ in range(30):
            try:
                threading.Timer(0.003, os.kill, (os.getpid(), {signal.SIGINT:d})).start()
                for _ in range(200_000):
                    address = torch.state.allocator.allocate(64, 0, 0)
                    assert address > 1 << 32
                    torch.state.allocator.free(address, 64, 0, 0)
                exit("it was lost")
            except KeyboardInterrupt:
                pass
    """)
    assert (done.code, done.report["verdict"]) == (0, "pass")
