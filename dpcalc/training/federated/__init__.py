"""The Flower app, and the engines that run it. Alone imports flwr and ray, and only under `guards`."""

from dpcalc.training.federated import guards

guards.import_flower()
