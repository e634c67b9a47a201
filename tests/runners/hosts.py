"""Test hosts on one machine: network namespaces on a bridge, inside the closed network of `check_runners.sh`."""

import contextlib
import subprocess
import time

import psutil

DELAY_MS = 1  # Each way on each host's link, so a round trip between two hosts takes four times as long.


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


class Network(contextlib.ExitStack):
    """Ends all its processes when it is closed."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self._hosts = folder, 0
        ip("link add hosts up type bridge")

    def start(self, name, words, **settings):
        log = self.enter_context(open(self.folder / f"{name}.log", "ab"))  # noqa: SIM115  (the stack closes it)
        process = psutil.Popen(list(map(str, words)), stdout=log, stderr=log, **settings)
        self.callback(_end, process)
        return process

    def add_host(self, name, hidden=None):
        """A host sees an empty folder of its own in the place of the `hidden` one."""
        self._hosts += 1
        return Host(self, name, self._hosts, hidden)


def _end(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


class Host:
    def __init__(self, network, name, number, hidden):
        self.name, self.address, self._network, self._link = name, f"10.77.0.{number}", network, f"link{number}"
        holder = network.start(name, ["unshare", "--net", "--mount", "sleep", "infinity"])
        while holder.name() != "sleep":
            time.sleep(0.01)
        self._enter = ["nsenter", f"--target={holder.pid}", "--net", "--mount"]
        near, far, own = f"near{number}", f"far{number}", f"own{number}"
        ip(f"link add {own} up type bridge")
        ip(f"link add {self._link} up master {own} type veth peer name eth0 netns {holder.pid}")
        for tap, bridge in ((near, own), (far, "hosts")):
            ip(f"tuntap add {tap} mode tap")
            ip(f"link set {tap} up master {bridge}")
        # Not every kernel has netem, so a program between the two taps delays the packets.
        plug = network.folder / f"plug{number}"
        network.start("links", ["vde_switch", "--hub", "--tap", near, "--sock", plug], stdin=subprocess.PIPE)
        while not (plug / "ctl").exists():
            time.sleep(0.01)
        network.start("links", ["wirefilter", "-v", f"{plug}:tap://{far}", "-d", DELAY_MS], stdin=subprocess.PIPE)
        self.run("sh", "-c", f"ip link set lo up && ip address add {self.address}/24 dev eth0 && ip link set eth0 up")
        if hidden:
            self.run("mount", "-t", "tmpfs", "none", hidden)

    def start(self, *words, **settings):
        return self._network.start(self.name, [*self._enter, *words], **settings)

    def run(self, *words, check=True, **settings):
        done = subprocess.run(list(map(str, [*self._enter, *words])), capture_output=True, text=True, **settings)
        assert not (check and done.returncode), done.stderr
        return done

    def set_connected(self, is_connected):
        ip(f"link set {self._link} {'up' if is_connected else 'down'}")
