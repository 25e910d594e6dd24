#!lua
-- Redis refuses this whenever it would refuse events: while it is full, read-only or unable to save.
-- ARGV: the format version, which a new store gets. Returns the store's version.
local meta = KEYS[1]
if redis.call('HEXISTS', meta, 'format') == 0 then
  redis.call('HSET', meta, 'format', ARGV[1])
end
return redis.call('HGET', meta, 'format')
