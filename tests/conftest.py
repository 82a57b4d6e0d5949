import os

# Tests really compile, and never touch the user's cache. Subprocesses inherit the setting.
os.environ["GRADLOOM_CACHE_DIR"] = ""
