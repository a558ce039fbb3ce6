"""What nvidia-smi, xpu-smi and sycl-ls print, and the devices and masks that follow from it."""

import json
import os
import shutil
import subprocess

import pytest

from matrix_bisect.commands.sweep.changes import hardware_change
from matrix_bisect.executors.devices.detection import broken_cards, detect, responds
from matrix_bisect.executors.devices.masks import MASKS, mask_variables, parse_devices
from matrix_bisect.model.probe import Point

B60, MAX = "Intel(R) Arc(TM) Pro B60 Graphics", "Intel(R) Data Center GPU Max 1550"
UUIDS = [f"GPU-{digit * 8}-{digit * 4}-{digit * 4}-{digit * 4}-{digit * 12}" for digit in "ab"]
H100, B200 = f"0, NVIDIA H100 PCIe, 9.0, 580.95, {UUIDS[0]}", f"1, NVIDIA B200, 10.0, 580.95, {UUIDS[1]}"
LOST = "Unable to determine the device handle for GPU0: 0000:17:00.0: Unknown Error"
# Intel's tools obey these variables. A stand-in that sees one shows nothing, so that a test notices.
UNFILTERED = '[ -z "$ZE_AFFINITY_MASK$ONEAPI_DEVICE_SELECTOR" ] || exit\n'


@pytest.fixture
def tool(tmp_path, monkeypatch):
    for name in (*MASKS.values(), "CUDA_DEVICE_ORDER", "ONEAPI_DEVICE_SELECTOR", "ZE_FLAT_DEVICE_HIERARCHY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    for name in ("nvidia-smi", "xpu-smi", "sycl-ls"):
        install(name, "exit 1")
    return install


def xpu_smi(buses, name=B60, tiles=1, dead=()):
    cards = [
        {"device_id": id, "device_name": name, "pci_bdf_address": f"0000:{bus}:00.0"}
        | {"device_state": "survivability mode" if bus in dead else "normal"}
        for id, bus in enumerate(buses)
    ]
    details = json.dumps({"driver_version": "17012946", "number_of_tiles": tiles})
    return f"{UNFILTERED}if [ $2 = -d ]; then echo '{details}'; else echo '{json.dumps({'device_list': cards})}'; fi"


def sycl_ls(cards):
    lines = [f"[level_zero:gpu][level_zero:{id}] Intel(R) Level-Zero, {B60} 20.1.0 [1.6.3]" for id in range(cards)]
    return UNFILTERED + "\n".join(f"echo '{line}'" for line in lines)


def variables_for(option):
    return mask_variables(parse_devices(option, detect()))


@pytest.mark.parametrize(
    ("name", "script", "driver"), [("xpu-smi", xpu_smi("1234"), "17012946"), ("sycl-ls", sycl_ls(4), "1.6.3")]
)
def test_intels_mask_and_selector_are_applied_once(tool, monkeypatch, name, script, driver):
    tool(name, script)
    monkeypatch.setenv("ZE_AFFINITY_MASK", "2,3")
    monkeypatch.setenv("ONEAPI_DEVICE_SELECTOR", "level_zero:gpu")
    assert [(card.id, card.name, card.driver) for card in detect()] == [("2", B60, driver), ("3", B60, driver)]
    assert all(map(responds, detect()))
    monkeypatch.setenv("ONEAPI_DEVICE_SELECTOR", "level_zero:1")
    variables = variables_for("auto")
    assert (variables["ZE_AFFINITY_MASK"], variables["ONEAPI_DEVICE_SELECTOR"]) == ("3", "level_zero:gpu")


def test_a_card_with_two_stacks_is_lent_whole_unless_the_mask_names_stacks(tool, monkeypatch):
    tool("xpu-smi", xpu_smi("12", MAX, tiles=2))
    assert variables_for("xpu:1") == {"ZE_AFFINITY_MASK": "2,3", "ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"}
    monkeypatch.setenv("ZE_AFFINITY_MASK", "1,3,4")
    assert [card.id for card in detect()] == ["1", "3"]
    assert variables_for("xpu:1")["ZE_AFFINITY_MASK"] == "3"
    monkeypatch.setenv("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE")
    monkeypatch.setenv("ZE_AFFINITY_MASK", "0.1,1,3")
    assert [card.id for card in detect()] == ["0.1", "1"]
    monkeypatch.delenv("ZE_AFFINITY_MASK")
    assert variables_for("xpu:1")["ZE_AFFINITY_MASK"] == "1"


def test_a_lost_intel_card_is_not_mistaken_for_the_one_that_takes_its_number(tool):
    tool("xpu-smi", xpu_smi("123"))
    cards = detect()
    tool("xpu-smi", xpu_smi("132", dead="2"))
    assert [responds(card) for card in cards] == [True, False, False]
    assert (len(detect()), broken_cards()) == (2, [f"xpu:2 {B60}: survivability mode"])


def test_a_driver_that_was_not_recorded_before_is_no_change_of_hardware():
    unknown, old, new = (Point(key="k", hardware=(B60 + end,)) for end in ("", ", driver 1", ", driver 2"))
    assert hardware_change(unknown, old) == ""
    assert "driver 2" in hardware_change(old, new)


@pytest.mark.parametrize(
    ("mask", "ids"), [("0,-1,1", ["0"]), ("1,7,0", ["1"]), ("GPU-bb,0", ["GPU-bb", "0"]), ("", [])]
)
def test_cudas_mask_ends_at_its_first_invalid_entry(tool, monkeypatch, mask, ids):
    tool("nvidia-smi", f"echo {H100}; echo {B200}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert [card.id for card in detect()] == ids


def test_a_card_that_was_chosen_by_nvidia_smis_number_is_counted_that_way(tool, monkeypatch):
    tool("nvidia-smi", f"echo {H100}; echo {B200}")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "FASTEST_FIRST")
    assert variables_for("cuda:1") == {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in for CUDA's driver needs a C compiler")
def test_an_inherited_number_means_the_card_that_cuda_gives_it(tool, monkeypatch, tmp_path):
    driver = """
        int cuInit(int flags) { return 0; }
        int cuDeviceGet(int *device, int number) { *device = number; return number < 2 ? 0 : 101; }
        int cuDeviceGetUuid(char *id, int card) { for (int i = 0; i < 16; i++) id[i] = card ? 0xaa : 0xbb; return 0; }
    """
    compile = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compile, input=driver, text=True, check=True)
    tool("nvidia-smi", f"echo {H100}; echo {B200}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    (card,) = detect()
    assert (card.name, card.address, mask_variables([card])) == ("NVIDIA B200", "1", {"CUDA_VISIBLE_DEVICES": "0"})


@pytest.mark.parametrize("rest", [f"echo {B200}", "true"], ids=["lists the others", "lists nothing"])
def test_one_lost_nvidia_card_does_not_hide_the_others(tool, monkeypatch, rest):
    tool("nvidia-smi", f'case "$4" in 1) echo {B200};; "") echo {LOST}; {rest}; exit 15;; 0) echo {LOST};; esac')
    assert ([card.id for card in detect()], broken_cards()) == (["1"], [LOST])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert [(card.id, responds(card)) for card in detect()] == [("1", True)]
