#!/usr/bin/env python3
"""Measures by how much three hosts that share a Redis exceed a monthly quota.

Usage: benches/quota_overshoot.py PATH_OF_SHMETER

Each host is a shmeter instance on this machine, and gets requests of one tenant at a steady rate. The script needs
redis-server and libfaketime, with which it sets the hosts' clocks to the end of a month. It takes about two minutes.
"""

import contextlib
import datetime
import glob
import http.client
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HOSTS = 3
RATE_PER_HOST = 100
LIMIT = 1000
INTERVAL_SECONDS = 1
OUTAGE_SECONDS = 3
ROUNDS = 5

CONF = """
pid shmeter.pid;
shm_zone size=8m path=shmeter.zone;
metrics {{ listen 127.0.0.1:{metrics_port}; }}
store {{ url redis://127.0.0.1:{redis_port}; instance {name}; interval {interval}s; }}
usage {{
    tenant $arg_tenant;
    flow requests;
    quota calls {{ flow requests; limit {limit}; period month; }}
}}
http {{
    server {{ listen 127.0.0.1:{port}; location / {{ enforce_quota calls; return 200; }} }}
}}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start(stack, command, folder, ready_text, environment=None):
    """Starts a server, waits until its log has `ready_text`, and has `stack` end it."""
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, env=environment)
    stack.callback(process.wait)
    stack.callback(process.kill)
    while ready_text not in log.read_text():
        if process.poll() is not None:
            sys.exit(log.read_text())
        time.sleep(0.05)
    return process


def start_host(stack, program, folder, redis_port, clock):
    """Starts a host whose time of day follows the file `clock`, and returns the port of its proxy."""
    libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    if not libraries:
        sys.exit("This needs libfaketime: apt-get install libfaketime")
    port = free_port()
    folder.mkdir()
    (folder / "shmeter.conf").write_text(CONF.format(
        port=port, metrics_port=free_port(), redis_port=redis_port, name=folder.name, interval=INTERVAL_SECONDS,
        limit=LIMIT,
    ))
    environment = dict(
        os.environ, LD_PRELOAD=libraries[0], FAKETIME_TIMESTAMP_FILE=str(clock), FAKETIME_NO_CACHE="1",
        FAKETIME_DONT_FAKE_MONOTONIC="1",
    )
    start(stack, [program, "-c", "shmeter.conf"], folder, "ready: ", environment)
    return port


def set_clock_ahead(clock, seconds):
    draft = clock.with_suffix(".new")
    draft.write_text(f"+{seconds:.3f}\n")
    draft.replace(clock)


def send_until_refused(port, tenant):
    """Sends requests at a steady rate until one is refused, and returns how many were admitted."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    began = time.monotonic()
    admitted = 0
    while True:
        connection.request("GET", f"/?tenant={tenant}")
        response = connection.getresponse()
        response.read()
        if response.status == 429:
            return admitted
        admitted += 1
        time.sleep(max(0, began + admitted / RATE_PER_HOST - time.monotonic()))


def overshoot(ports, tenant):
    with ThreadPoolExecutor(HOSTS) as pool:
        return sum(pool.map(lambda port: send_until_refused(port, tenant), ports)) - LIMIT


def overshoot_in_outage(ports, tenant, redis):
    """Suspends Redis a second before the tenant reaches its limit."""
    begins_after = LIMIT / (HOSTS * RATE_PER_HOST) - 1
    timers = [
        threading.Timer(begins_after, redis.send_signal, [signal.SIGSTOP]),
        threading.Timer(begins_after + OUTAGE_SECONDS, redis.send_signal, [signal.SIGCONT]),
    ]
    for timer in timers:
        timer.start()
    result = overshoot(ports, tenant)
    for timer in timers:
        timer.join()
    return result


def overshoot_in_new_month(ports, tenant, clock, months_ahead):
    """Sets the clocks to just before the end of a month, and starts the traffic as the next month begins."""
    today = datetime.datetime.now(datetime.timezone.utc)
    year, month = divmod(today.year * 12 + today.month - 1 + months_ahead, 12)
    month_start = datetime.datetime(year, month + 1, 1, tzinfo=datetime.timezone.utc)
    set_clock_ahead(clock, month_start.timestamp() - time.time() - 1)
    time.sleep(1)
    return overshoot(ports, tenant)


def report(case, results, outage_seconds=0):
    bound = HOSTS * RATE_PER_HOST * (3 * INTERVAL_SECONDS + outage_seconds)
    print(f"| {case} | {statistics.median(results)} ({min(results)} to {max(results)}) | {bound} |", flush=True)


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    program = os.path.realpath(sys.argv[1])
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis_port = free_port()
        redis_command = ["redis-server", "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""]
        redis = start(stack, redis_command, folder, "Ready to accept")
        clock = folder / "clock"
        set_clock_ahead(clock, 0)
        ports = [start_host(stack, program, folder / f"edge-{n}", redis_port, clock) for n in range(HOSTS)]

        print("| Case | Requests over the limit | The bound |\n|---|--:|--:|")
        report("Redis is up", [overshoot(ports, f"steady-{n}") for n in range(ROUNDS)])
        results = [overshoot_in_outage(ports, f"outage-{n}", redis) for n in range(ROUNDS)]
        report(f"Redis hangs for {OUTAGE_SECONDS} s", results, OUTAGE_SECONDS)
        # This tenant has used up its quota in each month before.
        results = [overshoot_in_new_month(ports, "steady-0", clock, n + 1) for n in range(ROUNDS)]
        report("From the first moment of a month", results)


if __name__ == "__main__":
    main()
