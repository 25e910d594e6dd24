#!lua flags=allow-oom
-- Forgets the oldest history, and never an entry that the engine has yet to decide.
-- ARGV: the oldest time to keep in milliseconds, and the most bytes to keep. Returns whether there may be more to do.
local meta, log = KEYS[1], KEYS[2]
local oldest_ms, max_bytes, PAGE = tonumber(ARGV[1]), tonumber(ARGV[2]), 50

local position, bytes = unpack(redis.call('HMGET', meta, 'position', 'log_bytes'))
if not position or position == '0-0' then
  return 0
end
local freed, keep_from = 0, nil
local entries = redis.call('XRANGE', log, '-', position, 'COUNT', PAGE)
for i = 1, #entries - 1 do
  if tonumber(string.match(entries[i][1], '^%d+')) >= oldest_ms and tonumber(bytes) - freed <= max_bytes then
    break
  end
  freed, keep_from = freed + #entries[i][2][2], i + 1
end
if keep_from then
  redis.call('XTRIM', log, 'MINID', entries[keep_from][1])
  redis.call('HINCRBY', meta, 'log_bytes', 0 - freed)
end
return keep_from == PAGE and 1 or 0
