#!lua flags=allow-oom
-- Takes or renews the engine's lease. ARGV: the holder, and the lease's length in milliseconds (0 gives it up).
-- Returns whether it is the holder's, and the latest commit.
local meta, lease = KEYS[1], KEYS[4]
local holder, length_ms = ARGV[1], ARGV[2]

local held = (redis.call('GET', lease) or holder) == holder
if held and length_ms == '0' then
  redis.call('DEL', lease)
elseif held then
  redis.call('SET', lease, holder, 'PX', length_ms)
end
return {held and 1 or 0, redis.call('HGET', meta, 'head') or ''}
