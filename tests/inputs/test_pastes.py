"""What people paste into a bug report."""

import json

import pytest

from matrix_bisect.inputs.packages.requirements import pins_of, read_requirements

PIP_LIST = """\
It broke today. Here is my environment:
```
(venv) me@box:~$ pip list
Package         Version     Editable project location
--------------- ----------- -------------------------
distro-info     1.1build1
mine            0.1         /home/me/my project
<many more packages>
NumPy           2.1.0
WARNING: Ignoring invalid distribution -umpy
torch           2.4.0+cpu

[notice] A new release of pip is available: 24.2 -> 24.3.1
```
Python 3
"""
CONDA_LIST = """\
# packages in environment at /opt/conda:
#
# Name                    Version                   Build  Channel
libgcc-ng                 13.2.0               h807b86a_5    conda-forge
numpy                     2.1.0           py311h71ddf71_0    conda-forge
python                    3.11.9          hb806964_0_cpython    conda-forge
pytorch                   2.4.0+cpu       py3.11_cpu_0    pytorch
"""
CONDA_EXPORT = "libgcc-ng=13.2.0=h807b86a_5\nnumpy=2.1.0=pypi_0\npython=3.11.9=hb8_0\npytorch=2.4.0+cpu=py3.11_cpu_0\n"
COLLECT_ENV = """\
PyTorch version              : 2.4.0+cpu
Python version               : 3.11.9 (main, Apr 19 2024) [GCC 11.2.0] (64-bit runtime)
Nvidia driver version: 535.104.05
cuDNN version: Could not collect
[pip3] numpy==2.1.0
[conda] numpy                     1.26.4                   pypi_0    pypi
[conda] mkl                       2023.1.0         h213fc3f_46344
"""
AS_JSON = json.dumps([{"name": "numpy", "version": "2.1.0"}, {"name": "torch", "version": "2.4.0+cpu"}])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("text", "left_out", "python"),
    [
        (PIP_LIST, {"distro-info": "1.1build1", "mine": "0.1"}, None),
        ("numpy   2.1.0\ntorch   2.4.0+cpu\n", {}, None),
        ("Package Version Location Installer\nnumpy 2.1.0 /lib pip\ntorch 2.4.0+cpu /lib pip", {}, None),
        ("```\n$ pip freeze\nnumpy==2.1.0\ntorch==2.4.0+cpu\n```", {}, None),
        (f"{AS_JSON}\n[notice] A new release of pip is available", {}, None),
        (CONDA_LIST, {"libgcc-ng (conda)": "13.2.0"}, "3.11.9"),
        (CONDA_EXPORT, {"libgcc-ng (conda)": "13.2.0"}, "3.11.9"),
        (COLLECT_ENV, {"Nvidia driver version": "535.104.05", "mkl (conda)": "2023.1.0"}, "3.11.9"),
    ],
)
def test_a_paste(tmp_path, text, left_out, python, encoding):
    (tmp_path / "paste").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    found = read_requirements(tmp_path / "paste")
    assert pins_of(found.requirements, {}, "paste") == {"numpy": "2.1.0", "torch": "2.4.0+cpu"}
    assert (found.left_out, found.python) == (left_out, python)
