"""Searches by a number, from the command line."""

from kit import write

ONCE = ("--deterministic", "--")


def steps(result):
    keys = ("kind", "name", "value", "before", "after", "cause")
    return [tuple(culprit[key] for key in keys) for culprit in result.json["culprits"]]


def test_each_pin_that_adds_a_step_is_followed_to_its_release(bisect, index):
    costs = {"alpha": (0, 0, 30, 30), "beta": (0, 0, 0, 0), "gamma": (0, 20, 20, 70)}
    for name, by_version in costs.items():
        for version, cost in enumerate(by_version, 1):
            index.add(name, f"{version}.0", f"cost = {cost}")
    write(bisect.cwd, {f"{version}.txt": "".join(f"{name}=={version}.0\n" for name in costs) for version in (1, 4)})
    script = "import alpha, beta, gamma; print('cost', 100 + alpha.cost + beta.cost + gamma.cost)"
    ends = ("--good", "lock:1.txt", "--bad", "lock:4.txt")
    result = bisect("run", *ends, "--metric", r"cost (\d+)", *ONCE, "python", "-c", script)
    assert steps(result) == [
        ("pin", "alpha", "4.0", 100, 130, 1),
        ("version", "alpha", "3.0", 100, 130, 1),
        ("pin", "gamma", "4.0", 130, 200, 2),
        ("version", "gamma", "2.0", 100, 120, 2),
        ("version", "gamma", "4.0", 120, 170, 3),
    ]
    assert [culprit["share"] for culprit in result.json["culprits"]] == [0.3, 0.3, 0.7, 0.2, 0.5]
    assert (result.status, result.json["constraint"]) == (0, None)


def test_variables_that_are_slow_only_together_are_blamed_together(bisect):
    write(bisect.cwd, {"good": "A=0\nB=0\nC=0\n", "bad": "A=1\nB=1\nC=1\n"})
    ends = ("--good", "env:good", "--bad", "env:bad")
    result = bisect("run", *ends, "--metric", r"cost (\d+)", *ONCE, "sh", "-c", "echo cost $((10 + 5 * A * C))")
    assert steps(result) == [("variable", "A", "1", 10, 15, 1), ("variable", "C", "1", 10, 15, 1)]


def test_each_metric_has_its_own_answer_and_creep_is_gradual(bisect):
    ends = ("--good", "value:0", "--bad", "value:8")
    command = ("sh", "-c", "echo size $((100 + {value})) rate $(({value} < 3 ? 50 : 40)) flat 1")
    both = bisect("run", *ends, "--metric", r"size (?P<size>\d+) rate (?P<rate>\d+) flat (?P<flat>\d)", *ONCE, *command)
    assert (both.json["status"], steps(both)) == ("found", [("value", "", "3", 50, 40, 1)])
    (level,) = both.json["levels"]
    kinds = {series["metric"]: [shift["kind"] for shift in series["shifts"]] for series in level["series"]}
    assert kinds == {"size": ["creep"], "rate": ["step"], "flat": []}
    assert "size 103, rate 40, flat 1" in both.err

    creep = bisect.text("run", *ends, "--metric", r"size (\d+)", *ONCE, *command)
    assert creep.status == 1 and "Gradual: no one change" in creep.out and "size 100 → 108 (+8.0%)" in creep.out


def test_what_only_cold_runs_show_is_measured_cold_unasked(bisect):
    script = "test -e k && echo took 1 || echo took $(({value} < 2 ? 5 : 9)); touch k"
    options = ("--good", "value:0", "--bad", "value:3", "--metric", r"took (\d+)")
    result = bisect("run", *options, *ONCE, "sh", "-c", f"mkdir -p $TRITON_CACHE_DIR; cd $TRITON_CACHE_DIR; {script}")
    assert steps(result) == [("value", "", "2", 5, 9, 1)]
    assert any("measured with empty ones" in note for note in result.json["notes"])


def test_a_step_that_a_stale_build_made_is_not_blamed(bisect, repo):
    # The build misses that `cost` has changed, and redoes its work only when `stamp` does.
    build = "cmp -s stamp built-stamp || { cp cost built; cp stamp built-stamp; }\n"
    files = {"build.sh": build, ".gitignore": "built*\n", "stamp": "1", "cost": "cost 10"}
    first = repo.commit(files)
    repo.commit()
    culprit = repo.commit({"cost": "cost 20"})
    repo.commit()
    repo.commit({"stamp": "2"})
    result = bisect("run", "--good", first, "--build", "sh build.sh", "--metric", r"cost (\d+)", *ONCE, "cat", "built")
    assert [step[2:5] for step in steps(result)] == [(culprit, 10, 20)]
    assert any("incremental builds misled" in note for note in result.json["notes"])


def test_a_benchmarks_json_is_read_from_the_file_that_it_writes(bisect):
    document = '{"context": {}, "benchmarks": [{"name": "copy", "real_time": %d, "time_unit": "ms"}]}'
    script = f"printf '{document}' $(({{value}} < 2 ? 250 : 500)) > out.json"
    ends = ("--good", "value:0", "--bad", "value:2")
    result = bisect("run", *ends, "--metric", "benchmark-json:out.json", *ONCE, "sh", "-c", script)
    assert steps(result) == [("value", "", "2", 0.25, 0.5, 1)]
    assert [(culprit["metric"], culprit["unit"]) for culprit in result.json["culprits"]] == [("copy", "seconds")]
