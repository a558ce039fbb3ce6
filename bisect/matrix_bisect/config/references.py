"""The names of container images."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from matrix_bisect.support.errors import UsageError

_FOLDER = "oci:"
_DIGEST = r"(@(?P<digest>sha256:[0-9a-f]{64}))?"
_TAG = r"(:(?P<tag>\w[\w.-]*))?"
_IN_A_FOLDER = re.compile(rf"(?P<repository>oci:[^:\0]+?){_TAG}{_DIGEST}")
_IN_A_REGISTRY = re.compile(rf"(?P<repository>(\w[\w.-]*(:\d+)?/)?[a-z\d][a-z\d._/-]*){_TAG}{_DIGEST}")
_DIGITS_SHOWN = 12


@dataclass(frozen=True)
class Reference:
    """The name of an image, taken apart."""

    repository: str  # in a registry, or `oci:` and the path of a folder
    tag: str = ""
    digest: str = ""  # with one it is pinned, and the tag is only a label

    @classmethod
    def parse(cls, text: str, folder: Path | None = None) -> Reference:
        """Read a reference. A relative path in it starts at `folder`."""
        pattern = _IN_A_FOLDER if text.startswith(_FOLDER) else _IN_A_REGISTRY
        found = pattern.fullmatch(text.removeprefix("docker://"))
        if not found:
            raise UsageError(f"{text!r} names no image; write NAME:TAG, NAME@sha256:DIGEST or oci:DIR:TAG")
        digest = found["digest"] or ""
        reference = cls(found["repository"], found["tag"] or ("" if digest else "latest"), digest)
        if reference.is_folder and folder:
            path = os.path.abspath(folder / os.path.expanduser(reference.folder))
            return replace(reference, repository=_FOLDER + path)
        return reference

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        digest = f"@{self.digest}" if self.digest else ""
        return self.repository + tag + digest

    @property
    def is_folder(self) -> bool:
        """Whether the image lies in an OCI folder, and not in a registry."""
        return self.repository.startswith(_FOLDER)

    @property
    def folder(self) -> Path:
        """The OCI folder that it lies in."""
        return Path(self.repository.removeprefix(_FOLDER))

    @property
    def without_tag(self) -> str:
        """A pinned reference as other tools take it. Some refuse one with both a tag and a digest."""
        return f"{self.repository}@{self.digest}"

    @property
    def label(self) -> str:
        """Its tag, with the start of its digest if it is pinned."""
        if not self.digest:
            return self.tag
        return f"{self.tag}@{self.short_digest}"

    @property
    def short_digest(self) -> str:
        """As much of its digest as people read."""
        return self.digest.removeprefix("sha256:")[:_DIGITS_SHOWN]
