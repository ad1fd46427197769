"""Hosts as network namespaces, on a bridge with no route out. The caller reaches only the server, by its own link."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

HOSTS = ("server", "database", "worker-1", "worker-2", "scheduler", "dask-1", "dask-2")
ADDRESSES = {host: f"10.77.0.{number}" for number, host in enumerate(HOSTS, 1)}
SERVER_FRONT, CALLER = "10.77.1.1", "10.77.1.2"


class Network:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def launcher(self, host: str) -> list[str]:
        """Return the words that run a command on the host."""
        return ["ip", "netns", "exec", f"{self._prefix}-{host}"]

    @contextmanager
    def build(self) -> Iterator[None]:
        with ExitStack() as namespaces:
            for host in ("switch", "caller", *HOSTS):
                subprocess.run(["ip", "netns", "add", name := f"{self._prefix}-{host}"], check=True)
                namespaces.callback(_remove_namespace, name)
                self._run(host, "ip link set lo up")
            self._run("switch", "ip link add name br0 up type bridge")
            for host, address in ADDRESSES.items():
                self._run("switch", f"ip link add name {host} type veth peer name eth0 netns {self._prefix}-{host}")
                self._run("switch", f"ip link set dev {host} master br0 up")
                self._configure(host, "eth0", address)
            self._run("caller", f"ip link add name eth0 type veth peer name front netns {self._prefix}-server")
            self._configure("server", "front", SERVER_FRONT)
            self._configure("caller", "eth0", CALLER)
            yield

    @contextmanager
    def take_down(self, host: str) -> Iterator[None]:
        """The host knows at once that it has no route, and the others soon find that it does not answer ARP."""
        self._run(host, "ip link set eth0 down")
        try:
            yield
        finally:
            self._run(host, "ip link set eth0 up")

    @contextmanager
    def drop_packets(self, host: str) -> Iterator[None]:
        """Packets are dropped as they arrive, so no sender is told anything."""
        address, peers = (CALLER, ["server"]) if host == "caller" else (ADDRESSES[host], set(HOSTS) - {host})
        rules = {host: "INPUT -i eth0 -j DROP"} | dict.fromkeys(peers, f"INPUT -s {address} -j DROP")
        for each, rule in rules.items():
            self._run(each, f"iptables -A {rule}")
        try:
            yield
        finally:
            for each, rule in rules.items():
                self._run(each, f"iptables -D {rule}")

    def _configure(self, host: str, device: str, address: str) -> None:
        self._run(host, f"ip address add {address}/24 dev {device}")
        self._run(host, f"ip link set {device} up")

    def _run(self, host: str, command: str) -> None:
        subprocess.run([*self.launcher(host), *command.split()], check=True)


def _remove_namespace(name: str) -> None:
    """A run that was interrupted may have left processes in it."""
    for pid in subprocess.check_output(["ip", "netns", "pids", name]).split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    subprocess.run(["ip", "netns", "delete", name], check=True)
