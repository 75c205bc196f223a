"""The problems of stock DeepXDE scripts: ``dde.data.PDE`` and ``TimePDE`` with any conditions."""

from dxext.scripts.form import StockForm

__all__ = ["StockForm"]
