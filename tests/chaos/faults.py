"""What is done to the replicas, to Redis and to the receivers. Each fault mends itself before it returns."""

import time
from contextlib import suppress
from math import inf

import httpx

from tests.chaos.history import Fault

FAULT_RATE = 0.15
# Longer than a send may take.
OUTAGE_S = 11.0


class Faults:
    def __init__(self, replicas, redis, stand_ins, is_over):
        self.done = []
        self._replicas, self._redis, self._stand_ins, self._is_over = replicas, redis, stand_ins, is_over

    def on_replicas(self, chance):
        self._keep_doing(chance, {"kill": self._kill, "freeze": self._freeze}, {"restart": self._restart}, 2)

    def on_redis(self, chance):
        self._keep_doing(chance, {"kill the primary": self._kill_primary, "cut connections": self._cut}, {}, 12)

    def on_receivers(self, chance):
        """Besides the calls that fail at random, each receiver in turn takes calls for a while and answers none."""
        turns = chance.sample(self._stand_ins, len(self._stand_ins))
        while self._fail_at_random(chance, chance.uniform(25, 40)):
            turns.append(stand_in := turns.pop(0))
            began_at = time.time()
            stand_in.fail_next("hang", inf)
            self._release_for(OUTAGE_S, turns[:-1])
            stand_in.stop()
            stand_in.start()
            self.done.append(Fault("receiver outage", began_at, time.time()))
        for stand_in in self._stand_ins:
            stand_in.heal()
            stand_in.release()

    def _fail_at_random(self, chance, length_s):
        for stand_in in self._stand_ins:
            stand_in.heal()
            stand_in.fail_at_random(FAULT_RATE, seed=chance.random())
        return self._release_for(length_s, self._stand_ins)

    def _release_for(self, length_s, stand_ins):
        for _ in range(int(length_s * 2)):
            if self._is_over.wait(0.5):
                return False
            for stand_in in stand_ins:
                stand_in.release()
        return True

    def _keep_doing(self, chance, always, later, max_pause_s):
        """Even the shortest run does each of `always` once."""
        queue = chance.sample(list(always), len(always))
        while not self._is_over.wait(chance.uniform(0.5, 2 if queue else max_pause_s)) or queue:
            kind = queue.pop() if queue else chance.choice([*always, *always, *later])
            self.done.append(Fault(kind, *(always | later)[kind](chance, is_first=kind not in self._kinds())))

    def _kinds(self):
        return {each.kind for each in self.done}

    def _victim(self, chance, is_first):
        anyone, wants_leader = chance.choice(self._replicas), chance.random() < 0.75 or is_first
        with suppress(httpx.TransportError):
            return next((each for each in self._replicas if wants_leader and each.leads), anyone)
        return anyone

    def _kill(self, chance, is_first):
        victim, began_at = self._victim(chance, is_first), time.time()
        victim.kill()
        time.sleep(chance.uniform(0, 2))
        victim.start()
        return began_at, time.time()

    def _restart(self, chance, is_first):
        victim, began_at = self._victim(chance, is_first), time.time()
        assert victim.stop() == 0, "SIGTERM did not give a clean stop"
        victim.start()
        return began_at, time.time()

    def _freeze(self, chance, is_first):
        victim, began_at = self._victim(chance, is_first), time.time()
        victim.freeze()
        time.sleep(chance.uniform(4 if is_first else 1, 7))
        ended_at = time.time()
        victim.thaw()
        return began_at, ended_at

    def _kill_primary(self, chance, is_first):
        began_at = time.time()
        self._redis.bring_back(self._redis.kill_primary())
        return began_at, time.time()

    def _cut(self, chance, is_first):
        began_at = time.time()
        for _ in range(chance.randint(3, 10)):
            self._redis.primary.client.client_kill_filter(_type="normal")
            time.sleep(chance.uniform(0, 0.2))
        return began_at, time.time()
