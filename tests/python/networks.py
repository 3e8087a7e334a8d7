"""A fleet whose machines are network namespaces, with links that can be cut and slowed.

The namespaces have no names. Each is held by a process that ends with the test's own, as do the
servers and etcd, so even a killed test leaves nothing behind.
"""

import http.client
import os
import shutil
import socket
import subprocess

import pytest

from fleets import Etcd, Fleet, Member

PEERS, REGISTRY = "10.0.1", "10.0.2"  # two subnets, so that a slow link does not cost the lease
ETCD_HOST = f"{REGISTRY}.100"
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def tool(name):
    return shutil.which(name, path=SEARCH_PATH) or pytest.skip(f"this machine lacks {name}")


def host_of(number, subnet=PEERS):
    return f"{subnet}.{number + 1}"


class Namespace:
    def __init__(self, making, entering):
        self.holder = subprocess.Popen(
            [*making, "sh", "-c", "echo made; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        with self.holder.stdout as output:
            said = output.readline()
        if said != "made\n":
            self.close()
            raise OSError(said)
        enter = [tool("nsenter"), f"--target={self.holder.pid}", "--net", *entering]
        self.prefix = [*enter, tool("setpriv"), "--pdeathsig=KILL"]

    def run(self, name, *arguments, script=None):
        line = [*self.prefix, tool(name), *arguments]
        result = subprocess.run(line, input=script, capture_output=True, text=True, timeout=60)
        if result.returncode:
            raise OSError(f"{name}: {result.stderr}")

    def ip(self, *lines):
        self.run("ip", "-batch", "-", script="\n".join(lines) + "\n")

    def close(self):
        self.holder.stdin.close()
        self.holder.wait()


class Network:
    """Machines on two bridges. The bridges, and etcd, are in a namespace of their own."""

    def __init__(self, count):
        self.hub, self.machines = None, []
        try:
            try:
                self.build(count, ["--map-root-user"], ["--user", "--preserve-credentials"])
            except OSError:  # root needs no user namespace
                self.close()
                self.build(count, [], [])
        except OSError as error:
            self.close()
            pytest.skip(f"this machine cannot make network namespaces: {error}")

    def build(self, count, making, entering):
        self.hub = Namespace([tool("unshare"), "--net", *making], entering)
        self.hub.ip(
            "link set lo up",
            "link add peers up type bridge",
            "link add registry up type bridge",
            f"address add {ETCD_HOST}/24 dev registry",
        )
        for number in range(count):
            machine = Namespace([*self.hub.prefix, tool("unshare"), "--net"], entering)
            self.machines.append(machine)
            for bridge, subnet in [("peers", PEERS), ("registry", REGISTRY)]:
                far_end = f"peer name {bridge} netns {machine.holder.pid}"
                self.hub.ip(f"link add {bridge}{number} up master {bridge} type veth {far_end}")
                machine.ip(
                    f"address add {host_of(number, subnet)}/24 dev {bridge}",
                    f"link set {bridge} up",
                    "link set lo up",
                )
        self.heal()
        self.slow(0)
        self.unslow(0)

    def filter(self, script):
        self.hub.run("nft", "-f", "-", script=script)

    def cut(self, number, *hosts):
        """Packets between the machine and these hosts vanish, with no error to either."""
        own, others = f"{{ {host_of(number)}, {host_of(number, REGISTRY)} }}", ", ".join(hosts)
        self.filter(
            f"""add rule bridge faults arriving ip saddr {own} ip daddr {{ {others} }} drop
                add rule bridge faults leaving ip daddr {own} ip saddr {{ {others} }} drop
            """
        )

    def heal(self):
        self.filter(
            """flush ruleset
               add table bridge faults
               add chain bridge faults arriving { type filter hook prerouting priority 0; }
               add chain bridge faults leaving { type filter hook postrouting priority 0; }
            """
        )

    def slow(self, number):
        """What its peers send to the machine comes at 100 kB a second."""
        bucket = ["tbf", "rate", "800kbit", "burst", "4kb", "limit", "1mb"]
        self.hub.run("tc", "qdisc", "add", "dev", f"peers{number}", "root", *bucket)

    def unslow(self, number):
        self.hub.run("tc", "qdisc", "delete", "dev", f"peers{number}", "root")

    def close(self):
        for each in filter(None, [*self.machines, self.hub]):
            each.close()
        self.hub, self.machines = None, []


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, path, timeout):
        super().__init__("localhost", timeout=timeout)
        self.path = path

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(str(self.path))


class DistantEtcd(Etcd):
    def __init__(self, home, network):
        self.prefix = network.hub.prefix
        self.flags = ["--listen-metrics-urls", "unix://health:0"]
        super().__init__(home, f"http://{ETCD_HOST}")

    def connect(self):
        return UnixConnection(self.home / "health:0", 5)


class DistantMember(Member):
    def connect(self, timeout=60):
        return UnixConnection(self.state / "control.sock", timeout)


class NetworkedFleet(Fleet):
    """Start its processes on the main thread: they die with the thread that started them."""

    def __init__(self, home, network):
        self.network = network
        super().__init__(home, lambda home: DistantEtcd(home, network))

    def launch(self, number, home, *arguments):
        own = ["--peer-host", host_of(number), "--lease=1"]
        return DistantMember(home, *arguments, *own, prefix=self.network.machines[number].prefix)
