"""What the tests of the commands share."""

import sys
from pathlib import Path

SERVEFIT = Path(sys.executable).with_name("servefit")


def names_in(document):
    return [each["name"] for each in document["runs"]]
