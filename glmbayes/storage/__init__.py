"""The file format of a saved fit, which docs/storage.md specifies.

Every key and name that these modules write is part of that format. Files outlive the classes that
they are read into: when a class changes, change its reader here, and keep tests/stored/ passing.
"""
