"""These tests run in Caffe's Python: `densegcrf run python -m pytest tests/pycaffe`."""

import pytest

from densegcrf.runtime import provision


class Unavailable(pytest.Module):
    def collect(self):
        pytest.skip(provision.why_unavailable(), allow_module_level=True)


def pytest_pycollect_makemodule(module_path, parent):
    return (
        Unavailable.from_parent(parent, path=module_path) if provision.why_unavailable() else None
    )


@pytest.fixture
def make_net(tmp_path):
    from densegcrf.runtime.pycaffe import quiet_caffe

    def make(text):
        (tmp_path / "net.prototxt").write_text(text)
        return quiet_caffe().Net(str(tmp_path / "net.prototxt"), 0)

    return make
