import unittest

import lib

if not lib.ok:
    raise ImportError("the backend has no kernels")


class Imported(unittest.TestCase):
    def test_passes(self):
        pass
