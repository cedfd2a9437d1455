import pytest


@pytest.fixture(autouse=True)
def _fresh_compiler():
    """With one thread, since on such small models a second only spins."""
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
