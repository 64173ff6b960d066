"""The clouds' components can be imported by a program outside the checkout."""

import subprocess
import sys

import pytest

from tests.stacks import ROOT


@pytest.mark.parametrize("cloud", ["gke", "aks"])
def test_every_module_of_a_cloud_is_imported_under_its_installed_name(cloud, tmp_path):
    names = [file.stem for file in (ROOT / "components" / cloud).glob("[a-z]*.py")]
    program = "import " + ", ".join(f"servefit.components.{cloud}.{name}" for name in names)
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
