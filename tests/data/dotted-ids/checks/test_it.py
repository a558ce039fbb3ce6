import unittest

import lib


class Plain(unittest.TestCase):
    def test_check(self):
        self.assertTrue(lib.ok)

    def test_passes(self):
        pass


class WithSetUp(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        if not lib.ok:
            raise OSError("the database is down")

    def test_one(self):
        pass

    def test_two(self):
        pass
