"""The saved states of accountants: dpcalc's own, Opacus's and Flower's."""
