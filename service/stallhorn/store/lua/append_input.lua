#!lua flags=allow-oom
-- Appends anything but posted events. It works on a full Redis, so that deliveries are recorded and the store drains.
-- ARGV: the packed input. Returns the entry's id.
local meta, log = KEYS[1], KEYS[2]
redis.call('HINCRBY', meta, 'log_bytes', #ARGV[1])
return redis.call('XADD', log, '*', 'input', ARGV[1], 'skip', '', 'events', 0)
