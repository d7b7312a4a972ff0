-- The replay store's one script (H16). KEYS[1] is a shard: a sorted set with three kinds of member.
--
--   header     <replication id> <run_id> <born> <forgotten> <evicted>   scored -1 - secrets held
--   tombstone  ID                                                       scored by its take's time
--   secret     ID .. SECRET                                             scored by `score_of` its ID
--
-- `born` is when the shard was last erased, `forgotten` the newest tombstone that was trimmed, and
-- `evicted` the latest expiry of an evicted secret. Times are in milliseconds, expiries in seconds.
-- Being in the same key, the header is lost, copied or moved whenever the secrets are.
--
--   put  ID CAPACITY SECRET
--   take ID WITNESS
--   poll '' WITNESS
--
-- WITNESS is the node's last take from this shard: its ID, its time and the shard's `born` then.
-- Each gives {verdict, secret, time, born, held, how many it evicted, how many had expired}.
local key, operation, id = KEYS[1], ARGV[1], ARGV[2]

-- Longer than a flight is fresh.
local TOMBSTONE_LIFE = 30000
-- Above any time, and below any secret's score.
local SECRETS = 2 ^ 42
local SCORES_A_SECOND = 2 ^ 20
-- `unpack` has a limit.
local BATCH = 4000

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local unexpired = (time[1] + 1) * SCORES_A_SECOND

local first = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')
local header = first[1]
local written_in, run_id, born, forgotten, evicted =
  string.match(header or '', '^(%w+) (%w+) (%d+) (%d+) (%d+)$')
born, forgotten, evicted = tonumber(born) or 0, tonumber(forgotten) or 0, tonumber(evicted) or 0
local held = written_in and -1 - first[2] or 0
local held_before, is_header_changed, evictions, expiries = held, false, 0, 0

local function answer(verdict, secret)
  if is_header_changed then
    redis.call('ZREM', key, header or '')
    header = string.format('%s %s %d %d %d', written_in, run_id, born, forgotten, evicted)
  end
  if is_header_changed or held ~= held_before then
    held = math.max(held, 0)
    redis.call('ZADD', key, -1 - held, header)
  end
  return {verdict, secret or '', now, born, held, evictions, expiries}
end

local function field(info, name)
  local _, last = string.find(info, '\n' .. name .. ':', 1, true)
  return last and string.match(info, '^%w+', last + 1)
end

-- An ID is an expiry and a counter, whose last four bits are the shard's number.
local function score_of(id)
  local expiry, _, counter = struct.unpack('>I4I4I4', id)
  return expiry * SCORES_A_SECOND + math.floor(counter / 16) % SCORES_A_SECOND, expiry
end

local function find(id, score)
  for _, member in ipairs(redis.call('ZRANGE', key, score, score, 'BYSCORE')) do
    if string.sub(member, 1, #id) == id then
      return member
    end
  end
end

-- Removes the lowest of a range of scores. Gives how many, and the last of them.
local function remove(from, to, most)
  local members = redis.call('ZRANGE', key, from, to, 'BYSCORE', 'LIMIT', 0, most)
  return #members > 0 and redis.call('ZREM', key, unpack(members)) or 0, members[#members]
end

local function evict(most)
  local count, last = remove(SECRETS, '+inf', math.min(most, BATCH))
  held, evictions = held - count, evictions + count
  local expiry = last and struct.unpack('>I4', last) or 0
  if expiry > evicted then
    evicted, is_header_changed = expiry, true
  end
  return count
end

-- Changes nothing, but fails as a write would. A script that has written is never out of memory, so
-- this comes first.
local probe = operation ~= 'take' and redis.pcall('ZADD', key, 'XX', 'INCR', 0, id)

-- A put gives nothing away, so it can leave this to the next take.
if operation ~= 'put' or not written_in then
  local replication = redis.call('INFO', 'replication')
  local replication_id = field(replication, 'master_replid')
  if field(replication, 'role') ~= 'master' then
    return redis.error_reply('HQRT it is a replica; give the address of the primary')
  end
  -- A restart changes the replication ID too, so a take can do without the costly section.
  local this_run = run_id
  if operation == 'poll' or replication_id ~= written_in then
    this_run = field(redis.call('INFO', 'server'), 'run_id')
  end
  if not this_run or not replication_id then
    return redis.error_reply(
      'HQRT its INFO has no run_id or master_replid, so a restart would go unnoticed')
  end

  -- A tombstone that is neither here nor trimmed shows that an old copy of the key was put back.
  local witness_born = operation ~= 'put' and tonumber(ARGV[5]) or 0
  local is_rolled_back = witness_born > 0 and born <= witness_born
    and tonumber(ARGV[4]) > forgotten and not find(ARGV[3], ARGV[4])

  if replication_id ~= written_in or this_run ~= run_id or is_rolled_back then
    -- The header goes last, so that whatever fails in between leaves the shard in doubt.
    while remove(0, '+inf', BATCH) > 0 do end
    written_in, run_id, forgotten, evicted, held = replication_id, this_run, 0, 0, 0
    born, is_header_changed = math.max(now, born + 1, witness_born + 1), true
  end
end

if operation == 'take' then
  local score, expiry = score_of(id)
  local member = find(id, score)
  held = held - redis.call('ZREM', key, member or '')
  -- Also without a secret, whose put may still be on its way from another node.
  now = math.max(now, forgotten + 1)
  local is_first = redis.call('ZADD', key, 'NX', now, id) == 1
  if member and score >= unexpired then
    return answer('first-use', string.sub(member, #id + 1))
  elseif member then
    expiries = 1
  end
  return answer(not is_first and 'duplicate' or expiry <= evicted and 'evicted' or 'lost')
end

if operation == 'poll' then
  -- Changes nothing, but fails without a right that a take needs.
  redis.call('ZREM', key, '')
  expiries = remove(SECRETS, unexpired - 1, BATCH)
  held = held - expiries
  local old = redis.call(
    'ZRANGE', key, 0, now - TOMBSTONE_LIFE, 'BYSCORE', 'LIMIT', 0, BATCH, 'WITHSCORES')
  if #old > 0 then
    forgotten, is_header_changed = math.max(forgotten, tonumber(old[#old])), true
    remove(0, forgotten, BATCH)
  end
end

-- A server that is out of memory is a smaller store, for as long as there is something to evict.
if type(probe) == 'table' then
  if not string.find(probe.err, 'OOM', 1, true) then
    return probe
  elseif evict(operation == 'put' and 2 or 100) == 0 then
    answer('')
    return probe
  end
  probe = redis.call('ZADD', key, 'XX', 'INCR', 0, id)
end

local score = operation == 'put' and not probe and score_of(id)
if score and score >= unexpired then
  if held >= tonumber(ARGV[3]) then
    evict(held + 1 - ARGV[3])
  end
  held = held + redis.call('ZADD', key, score, id .. ARGV[4])
end
return answer('')
