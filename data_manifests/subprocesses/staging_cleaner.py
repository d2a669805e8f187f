"""A process that removes a staging folder if its parent is killed. Its argument is the folder."""

import shutil
import sys

from .lifetime import end_with_parent

if __name__ == "__main__":
    end_with_parent(lambda: shutil.rmtree(sys.argv[1], ignore_errors=True)).join()
