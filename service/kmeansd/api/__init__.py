"""The HTTP interface. A request passes `middleware` to one of the `routes`, which leaves long work to `service`."""
