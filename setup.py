"""Builds the numerical core with CMake, and packs the sources of the Caffe plugin."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent


class BuildWithCMake(build_ext):
    """The core is a plain shared library that ctypes loads, not an extension module."""

    def get_ext_filename(self, fullname):
        return str(Path(*fullname.split("."))) + ".so"

    def build_extension(self, extension):
        target = Path(self.get_ext_fullpath(extension.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        (ROOT / "build").mkdir(exist_ok=True)
        # From here the sources have the same relative paths in any clone, as ccache needs.
        with tempfile.TemporaryDirectory(dir=ROOT / "build") as build:
            subprocess.run(["cmake", "-S", ROOT, "-B", build], check=True)
            options = ["--parallel", str(os.cpu_count() or 1), "--target", "densegcrf"]
            subprocess.run(["cmake", "--build", build, *options], check=True)
            shutil.copy(Path(build, target.name), target)


class PackPluginSources(build_py):
    """`densegcrf setup` builds the plugin later, once there is a Caffe to build against."""

    def run(self):
        super().run()
        if self.editable_mode:
            return
        target = Path(self.build_lib, "densegcrf", "runtime", "sources")
        shutil.rmtree(target, ignore_errors=True)
        for folder in ("cmake", "include", "src"):
            shutil.copytree(ROOT / folder, target / folder)
        shutil.copy(ROOT / "CMakeLists.txt", target)


setup(
    ext_modules=[Extension("densegcrf.core.libdensegcrf", sources=[])],
    cmdclass={"build_ext": BuildWithCMake, "build_py": PackPluginSources},
)
