"""Index pages."""

import json

from hypothesis import given
from hypothesis import strategies as st

from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.envs.indexes.pages import parse_page
from matrix_bisect.envs.indexes.releases import list_releases
from matrix_bisect.envs.indexes.settings import InstallerSettings
from matrix_bisect.envs.venv.pythons import find_python


@given(st.lists(st.from_regex(r"lib-\d{1,2}\.\d(\+xpu)?-py3-none-any\.whl", fullmatch=True), max_size=4), st.booleans())
def test_both_kinds_of_page_give_the_same_files(names, yanked):
    urls = {name: f"../../files/{name.replace('+', '%2B')}#sha256=00" for name in names}
    html = "".join(f'<A HREF="{url}"{" data-yanked" * yanked}>wheel</A><br>' for url in urls.values())
    data = json.dumps({"files": [{"filename": name, "url": url, "yanked": yanked} for name, url in urls.items()]})
    files = parse_page(html, "http://localhost/simple/lib/")
    assert files == parse_page(data, "http://localhost/simple/lib/")
    assert [file.name for file in files] == list(urls)


def test_releases_are_in_version_order_and_know_whether_they_fit(tmp_path):
    (tmp_path / "lib").mkdir()
    links = {"lib-1.10-py3-none-any.whl": "", "lib-1.2.tar.gz": "", "lib-1.9-py3-none-any.whl": "&gt;=4"}
    links |= {"lib_extra-1.5-py3-none-any.whl": "", "lib-latest.whl": ""}
    page = "".join(f'<a href="{name}" data-requires-python="{python}">x</a>' for name, python in links.items())
    (tmp_path / "lib/index.html").write_text(page)
    releases = list_releases("lib", [Location(tmp_path.as_uri())], InstallerSettings(), find_python(None))
    assert [(release.version, release.fits) for release in releases] == [("1.2", True), ("1.9", False), ("1.10", True)]
