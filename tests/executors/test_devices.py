"""Naming, choosing and declaring devices. None of it needs a GPU."""

import pytest

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.executors.devices.demand import Demand
from matrix_bisect.executors.devices.masks import MASKS, mask_variables, parse_devices
from matrix_bisect.executors.devices.pool import DevicePool
from matrix_bisect.executors.ray.resources import allowance_of, bundle_for
from matrix_bisect.executors.remote.messages import AgentSettings, Allowance
from matrix_bisect.executors.remote.node_devices import allowed_devices, undetected_devices
from matrix_bisect.model.hardware import Device
from matrix_bisect.support.errors import UsageError

H100 = Device("cuda", "0", "H100", "9.0")
B200 = Device("cuda", "1", "B200", "10.0")
B60 = Device("xpu", "0", "B60")
CARDS = [H100, B200, B60]


@pytest.fixture(autouse=True)
def no_masks(monkeypatch):
    for name in (*MASKS.values(), "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)


def test_the_option_counts_within_the_inherited_mask(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4, 6,7")
    devices = parse_devices("cuda:1-2, xpu:0,2", [])
    assert mask_variables(devices) == {"CUDA_VISIBLE_DEVICES": "6,7", "ZE_AFFINITY_MASK": "0,2"}
    with pytest.raises(UsageError, match="lets only 3 be seen"):
        parse_devices("cuda:3", [])


@pytest.mark.parametrize("option", ["0", "cuda:2-1", "cuda:", "rocm:0"])
def test_a_misspelt_option_shows_the_spelling(option):
    with pytest.raises(UsageError, match="write cuda:0-7"):
        parse_devices(option, CARDS)


@pytest.mark.parametrize(
    ("demand", "chosen"),
    [
        (Demand(), []),
        (Demand(number=2), [H100, B200]),
        (Demand(number=3), None),
        (Demand(("cuda>=10.0", "xpu"), 1), [B200, B60]),
        (Demand(("cuda",), 1), [H100]),
        (Demand(("cuda",), 1, takes_all=True), [H100, B200]),
        (Demand(("cuda>=12.0",), 1, takes_all=True), None),
    ],
)
def test_what_a_demand_chooses(demand, chosen):
    assert demand.choose(CARDS) == chosen


def test_a_pool_lends_each_card_once_and_tells_dead_from_absent():
    pool = DevicePool([H100, B200])
    one = Demand(number=1)
    with pool.hold(one, pytest.fail) as first, pool.hold(one, pytest.fail) as second:
        assert (first, second) == ([H100], [B200])
    pool.retired.add(B200)
    for requires, kind in (("cuda>=10.0", "infra"), ("xpu", "unavailable")):
        with pytest.raises(SetupFailed) as raised, pool.hold(Demand((requires,), 1), pytest.fail):
            pass
        assert raised.value.kind == kind


def test_rays_resources_declare_only_the_kinds_that_no_tool_lists(monkeypatch):
    allowance = allowance_of({"CPU": 8, "cuda:9.0": 1, "xpu:B60": 2, "memory": 1e9})
    assert undetected_devices(allowance, [B200]) == [B60, Device("xpu", "1", "B60")]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    assert undetected_devices(allowance, [B60]) == [Device("cuda", "5", capability="9.0")]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert undetected_devices(allowance, [B60]) == []


def test_a_node_lends_what_both_the_cluster_and_the_option_allow():
    assert allowed_devices(CARDS, Allowance(most_gpus=1), AgentSettings("", "")) == [H100, B60]
    assert allowed_devices(CARDS, Allowance(), AgentSettings("", "", "cuda:1-7")) == [B200]


def test_a_probe_reserves_the_resources_that_describe_its_cards():
    resources = {"CPU": 8, "GPU": 2, "cuda:9.0": 1, "cuda:B200": 1, "xpu:B60": 1}
    assert bundle_for([], CARDS, resources) == {"CPU": 1}
    assert bundle_for([H100, B60], CARDS, resources) == {"CPU": 1, "GPU": 1, "cuda:9.0": 1, "xpu:B60": 1}
