"""Importing this module registers dpcalc with Opacus, for `PrivacyEngine(accountant="dpcalc")`."""

from opacus.accountants import register_accountant

from dpcalc.integrations.opacus.accountant import OpacusAccountant

__all__ = ["OpacusAccountant"]

register_accountant(OpacusAccountant.mechanism(), OpacusAccountant, force=True)
