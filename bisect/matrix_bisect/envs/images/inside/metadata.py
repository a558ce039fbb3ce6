"""
Copies the metadata of an image's packages out of it: python metadata.py OUT SITE-FOLDER...

It runs on the image's Python, which may be much older than ours.
"""

import os
import shutil
import sys

FILES = ("METADATA", "PKG-INFO", "RECORD", "entry_points.txt", "direct_url.json")


def copy_metadata(site: str, out: str) -> None:
    """Copy what describes each package in one folder."""
    for name in os.listdir(site):
        if not name.endswith((".dist-info", ".egg-info")):
            continue
        source, target = os.path.join(site, name), os.path.join(out, name)
        os.makedirs(target)
        if os.path.isfile(source):  # as distutils wrote it
            shutil.copyfile(source, os.path.join(target, "PKG-INFO"))
        for file in FILES:
            if os.path.isfile(os.path.join(source, file)):
                shutil.copyfile(os.path.join(source, file), os.path.join(target, file))


if __name__ == "__main__":
    for number, folder in enumerate(sys.argv[2:]):
        copy_metadata(folder, os.path.join(sys.argv[1], str(number)))
