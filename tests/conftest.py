import gc
import os

# Tests really compile, and never touch the user's cache. Subprocesses inherit the setting.
os.environ["GRADLOOM_CACHE_DIR"] = ""
# Each import of NumPy would start threads that spin, on cores that other tests are using.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    """The frameworks and the tests stay for good, so the collector need not scan them again."""
    gc.freeze()
    gc.set_threshold(20_000)
