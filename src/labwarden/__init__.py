"""Hand work to teams of AI agents and stay in charge.

__init__.pyi lists the public names. They load on first use, so that `labwarden inbox` starts quickly.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
