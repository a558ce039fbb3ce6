"""Test names, logs and commit messages stay text in XML, Markdown, the terminal and printed commands."""

import shlex
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from kit import write
from matrix_bisect.support import secrets

ODD = "<b>&amp;]]> `x` | [a](b) @someone $(touch ran) '\""
TESTS = f"""
    import os, pytest
    @pytest.mark.parametrize("p", [{ODD!r}])
    def test_it(p): assert not os.path.exists("flag"), "\\x1b[31m\\x00 ```\\n# " + p
"""


def rendered(file):
    return MarkdownIt("commonmark").enable("table").render(file.read_text())


def test_a_sweep(bisect, repo, tmp_path):
    repo.commit({"m.toml": "", "test_a.py": TESTS})
    bisect("sweep", "m.toml")
    repo.commit({"flag": ""}, ODD)
    result = bisect("sweep", "m.toml", "--deterministic", "--repeats", "1", "--out", tmp_path / "out")
    (finding,) = result.json["findings"]
    assert ODD in finding["culprits"][0]["detail"] and "\x1b" not in result.err
    names = [case.get("name") for case in ElementTree.parse(tmp_path / "out/junit.xml").findall(".//testcase")]
    assert f"test_a.py::test_it[{ODD}]" in names
    for page in map(rendered, (tmp_path / "out").glob("**/*.md")):
        assert "&lt;b&gt;&amp;amp;]]&gt;" in page and "<b>" not in page and "href" not in page
    assert "1 failed" in bisect.sh(finding["reproduce"]).out and not (bisect.cwd / "ran").exists()


def test_a_triage(bisect, tmp_path):
    write(bisect.cwd, {"test_a.py": TESTS, "flag": ""})
    (test,) = bisect("triage", "test_a.py", "--repeats", "1", "--markdown", tmp_path / "r.md").json["tests"]
    assert shlex.split(test["hunt"])[-1] == shlex.split(test["reproduce"])[-1] == f"test_a.py::test_it[{ODD}]"
    assert "<b>" not in rendered(tmp_path / "r.md") and rendered(tmp_path / "r.md").count("<h1>") == 1


def test_a_secret_is_masked_even_deep_in_a_long_list():
    secrets.learn_variables({"INDEX_TOKEN": 'pä"ssw0rd-long'})
    for text, masked in (('is pä"ssw0rd-long', "is ****"), ("https://ci:other@host", "https://****@host")):
        assert secrets.redact_data([{"detail": "fine"}] * 200 + [{"detail": text}])[-1] == {"detail": masked}
