#!lua flags=allow-oom
-- Drops the commits that a rewrite of every record has made needless. Safe to repeat.
-- ARGV: the commit that must be the latest, the first entry to keep, and the journal's size when the rewrite began.
local meta, journal = KEYS[1], KEYS[3]
if redis.call('HGET', meta, 'head') == ARGV[1] and redis.call('XTRIM', journal, 'MINID', ARGV[2]) > 0 then
  redis.call('HSET', meta, 'rewritten_bytes', redis.call('HINCRBY', meta, 'journal_bytes', 0 - ARGV[3]))
end
return true
