"""What a model's tokens cost. Prices come from the table that genai-prices ships, never from the network."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from labwarden.errors import BadInput

Price = tuple[float, float]
SCRIPTED = ("test", "function")
_FREE_PROVIDERS = (*SCRIPTED, "ollama")
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Usage:
    """The cached tokens are counted in `input_tokens` too."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


def check_price(price: Price | None) -> Price | None:
    with contextlib.suppress(TypeError):
        if price is None or (len(price) == 2 and all(0 <= amount < math.inf for amount in price)):
            return price
    raise BadInput(f"A price is (input, output) in usd a million tokens, such as (2.5, 10), not {price!r}.")


@dataclass
class Tariff:
    model: str
    provider: str | None = None
    url: str | None = None
    #: The user's own figures, which win over the table.
    price: Price | None = None

    @cached_property
    def _listing(self) -> dict[str, str] | None:
        """How the table finds this model: by its server's address, or else by its provider's name."""
        for key, value in (("provider_api_url", self.url), ("provider_id", self.provider)):
            with contextlib.suppress(LookupError, ImportError):
                if value:
                    self._listed_usd(Usage(1, 1), {key: value})
                    return {key: value}
        return None

    def _listed_usd(self, usage: Usage, listing: dict[str, str]) -> float:
        import genai_prices

        counts = genai_prices.Usage(**vars(usage))
        return float(genai_prices.calc_price(counts, self.model, **listing).total_price)  # type: ignore[call-overload]

    @property
    def is_known(self) -> bool:
        is_free = self.provider in _FREE_PROVIDERS or urlsplit(self.url or "").hostname in _THIS_MACHINE
        return is_free or self.price is not None or self._listing is not None

    def cost(self, usage: Usage) -> dict[str, float]:
        cost = {"tokens": float(usage.input_tokens + usage.output_tokens)}
        if self.price is not None:
            cost["usd"] = (usage.input_tokens * self.price[0] + usage.output_tokens * self.price[1]) / 1e6
        elif self._listing is not None:
            try:
                cost["usd"] = self._listed_usd(usage, self._listing)
            except ValueError:  # more cached tokens than tokens, as some servers report
                cost["usd"] = self._listed_usd(Usage(usage.input_tokens, usage.output_tokens), self._listing)
        return cost
