"""The HTTP interface. A request passes `gate`, reaches a route, and leaves heavy work to `Service.perform`."""
