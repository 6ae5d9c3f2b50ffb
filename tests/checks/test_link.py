"""Several devices, on the stand-in driver and on PoCL; and what counts as a bad link."""

import subprocess
import sys
from dataclasses import replace

import pytest

from gpudiag.checks.link import device, host
from gpudiag.checks.memory.errors import LOGGED, Errors
from gpudiag.checks.workloads.patterns import differences, random_words
from gpudiag.host import pci
from gpudiag.host.tree import Tree
from tests.support.product import ROOT

PEERS = "link.peer", "--max-memory", "1M"
TWO = {"POCL_DEVICES": "pthread pthread"}


def pairs(done):
    return {
        (r["device"], r["peer"]): r for r in done.report["results"] if r["check"] == "link.peer"
    }


@pytest.mark.parametrize("direct", [True, False])
def test_every_pair_of_gpus_is_tried(gpudiag, stand_in, direct):
    done = gpudiag.check(*PEERS, env=stand_in(gpus=3, context=0, peers=int(direct)))
    assert done.report["verdict"] == "pass"
    assert list(pairs(done)) == [("cuda:0", "cuda:1"), ("cuda:0", "cuda:2"), ("cuda:1", "cuda:2")]
    assert {result["metrics"]["direct"] for result in pairs(done).values()} == {direct}


def test_a_lost_copy_names_its_pair_in_every_format(gpudiag, stand_in):
    files = [word for ending in ("html", "prom", "xml") for word in ("-o", f"r.{ending}")]
    done = gpudiag.check(*PEERS, *files, env=stand_in(gpus=3, context=0, loses=20))
    assert [r["status"] for r in pairs(done).values()] == ["pass", "fail", "pass"]
    failure = pairs(done)["cuda:0", "cuda:2"]
    assert "from cuda:2 to cuda:0 arrived with 262,144 wrong words" in failure["summary"]
    assert "--device cuda:0 --device cuda:2" in failure["rerun"]
    assert (gpudiag.folder / "r.prom").read_text().count("\ngpudiag_check_status") == 3
    assert (gpudiag.folder / "r.html").read_text().count('href="#r') == 3
    assert "link.peer with cuda:2 [cuda:0]" in (gpudiag.folder / "r.xml").read_text()


def test_two_opencl_devices(gpudiag):
    assert gpudiag.check(*PEERS, env=TWO).report["verdict"] == "pass"
    gpudiag.damage("backends/opencl/peer_copy.py", "  stream.copy(", "  side or stream.copy(")
    (result,) = pairs(gpudiag.check(*PEERS, env=TWO)).values()
    assert "from opencl:1 to opencl:0" in result["findings"][0]["message"]


def test_one_device_has_no_pair(gpudiag):
    done = gpudiag.check(*PEERS)
    assert (done.code, done.result("link.peer")["skip_reason"]) == (3, "not-applicable")


def test_the_bindings_take_pinned_memory_and_know_the_attributes(stand_in):
    program = """
from gpudiag.backends.cuda.context import CudaContext
context = CudaContext(0, fresh=False)
buffer, up, down = context.alloc(4), context.alloc_pinned(4), context.alloc_pinned(4)
up.view[:] = b"four"
context.stream.upload(buffer, up)
context.stream.download(down, buffer)
print(bytes(down.view), context.hardware.largest_buffer >> 30)
up.free()
"""
    env = {name: str(value) for name, value in stand_in(context=0).items()}
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=env, cwd=ROOT)
        == b"b'four' 8\n"
    )


SOUND = host.HostCopies(64 << 20, Errors(), Errors(), 55e9, 55e9, True, (5, 16), (5, 16))


@pytest.mark.parametrize(
    ("changes", "codes"),
    [
        ({}, []),
        ({"link": (5, 8)}, ["link-degraded"]),
        ({"link": (3, 16)}, ["link-degraded"]),
        ({"link": (3, 1), "best_link": (3, 1), "up_bytes_per_s": 0.8e9}, []),
        ({"link": (5, 8), "best_link": None}, []),
        ({"down_bytes_per_s": 5e9}, ["slow-link"]),
        ({"down_bytes_per_s": 5e9, "idle": False}, []),
        ({"down_bytes_per_s": 5e9, "idle": None}, []),
        ({"down_bytes_per_s": 5e9, "nbytes": 1 << 20}, []),
    ],
)
def test_a_narrow_or_slow_link_is_at_most_a_warning(changes, codes):
    outcome = host.judge(replace(SOUND, **changes))
    assert [finding.code for finding in outcome.findings] == codes
    assert outcome.status == ("warn" if codes else "pass")


@pytest.mark.parametrize(
    ("rate", "idle", "peak", "status"),
    [
        (3e12, True, 3.35e12, "pass"),
        (1e12, True, 3.35e12, "warn"),
        (1e12, False, 3.35e12, "pass"),
        (1e12, True, None, "pass"),
    ],
)
def test_slow_memory(rate, idle, peak, status):
    assert device.judge(device.DeviceCopies(Errors(), rate, idle, peak)).status == status


def test_the_best_link_is_what_both_ends_can_do(tmp_path):
    port = tmp_path / "sys/devices/port"
    (card := port / "0000:01:00.0").mkdir(parents=True)
    (tmp_path / "sys/bus/pci/devices").mkdir(parents=True)
    (tmp_path / "sys/bus/pci/devices/0000:01:00.0").symlink_to(card)
    files = {
        port / "max_link_speed": "32.0 GT/s PCIe",
        port / "max_link_width": "8",
        card / "max_link_speed": "16.0 GT/s PCIe",
        card / "max_link_width": "16",
        card / "current_link_speed": "2.5 GT/s",
        card / "current_link_width": "8",
        card / "local_cpulist": "0-2,8",
    }
    for path, text in files.items():
        path.write_text(text + "\n")
    where = Tree({"GPUDIAG_SYSROOT": str(tmp_path)}), card.name
    assert (pci.best_link(*where), pci.link(*where)) == ((4, 8), (1, 8))
    assert pci.near_cpus(*where) == {0, 1, 2, 8}
    assert round(pci.link_bytes_per_s(4, 16) / 1e9, 1) == 31.5
    (port / "max_link_speed").write_text("Unknown\n")
    assert pci.best_link(*where) is None


def test_an_amd_card_is_read_at_its_edge(tmp_path):
    (card := tmp_path / "sys/devices/port/up/down/0000:03:00.0").mkdir(parents=True)
    (tmp_path / "sys/bus/pci/devices").mkdir(parents=True)
    (tmp_path / "sys/bus/pci/devices" / card.name).symlink_to(card)
    for folder, width in ((card, 16), (card.parent, 16), (card.parents[1], 2)):
        (folder / "vendor").write_text("0x1002")
        (folder / "current_link_speed").write_text("16.0 GT/s PCIe")
        (folder / "current_link_width").write_text(str(width))
    assert pci.link(Tree({"GPUDIAG_SYSROOT": str(tmp_path)}), card.name) == (4, 2)


def test_one_bad_copy_among_good_ones_is_found(gpudiag):
    lose_the_third = "self.n = getattr(self, 'n', 0) + 1; self.n == 3 or self._transfer("
    file, read = "backends/opencl/stream.py", '"clEnqueueReadBuffer", target.view'
    gpudiag.damage(file, f"self._transfer({read}", lose_the_third + read)
    assert (
        "down to the host"
        in gpudiag.check("link.host", "--max-memory", "1M").result("link.host")["summary"]
    )


@pytest.mark.parametrize("inverted", [False, True])
def test_wrong_words_are_counted_and_placed_across_a_large_copy(inverted):
    words, places = random_words(1, 4 << 20), [0, (1 << 17) - 1, 1 << 17, *range(900_000, 902_000)]
    arrived = ~words if inverted else words.copy()
    arrived[places] ^= 4
    errors = differences(words, arrived, inverted=inverted)
    assert errors.count == len(places)
    assert [(w.address, w.bits) for w in errors.words] == [(4 * n, [2]) for n in places[:LOGGED]]


def test_links_under_load_together(gpudiag):
    words = "link.together", "--device=opencl:0", "--device=opencl:1", "--max-memory=4M"
    done = gpudiag.check(*words, env={"POCL_DEVICES": "pthread pthread"})
    result = done.result("link.together")
    assert (result["status"], result["metrics"]["ranks"]) == ("pass", 2)


def test_a_peer_copy_that_is_lost_under_load(gpudiag):
    gpudiag.damage("checks/link/together.py", "peer_copy.send(0)", "pass")
    words = "link.together", "--device=opencl:0", "--device=opencl:1", "--max-memory=4M"
    done = gpudiag.check(*words, env={"POCL_DEVICES": "pthread pthread"})
    assert "A copy from opencl:" in done.result("link.together")["findings"][0]["message"]
