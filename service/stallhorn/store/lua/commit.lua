#!lua flags=allow-oom
-- Stores what the engine decided together with its place in the log. Safe to repeat.
-- ARGV: the holder, the commit before, this commit, the log position, the events decided, the packed changes.
-- Returns the journal entry's id, or nothing if another replica leads or the commit before is not the latest.
local meta, journal, lease = KEYS[1], KEYS[3], KEYS[4]
local holder, previous, commit, position, decided, changes = unpack(ARGV)

local head, head_entry = unpack(redis.call('HMGET', meta, 'head', 'head_entry'))
if head == commit then
  return head_entry
end
if (head or '') ~= previous or (redis.call('GET', lease) or holder) ~= holder then
  return false
end
local entry = redis.call(
  'XADD', journal, '*', 'previous', previous, 'commit', commit, 'position', position, 'changes', changes)
redis.call('HSET', meta, 'head', commit, 'head_entry', entry, 'position', position)
redis.call('HINCRBY', meta, 'backlog', 0 - decided)
redis.call('HINCRBY', meta, 'journal_bytes', #changes + 100)
return entry
