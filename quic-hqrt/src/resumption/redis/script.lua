-- The replay store's one script (H16). KEYS[1] is a sorted set. Each hello is a member, scored by
-- the second at which it stops being fresh. One more member, scored -1, is the header:
--
--   <run_id>/<replication id> <epoch> <epoch's start> <highest score that was trimmed>
--
-- Being in the same key, the header is lost whenever the hellos are.
--
--   poll   WITNESS DATABASE NODE_MILLISECONDS SPARE_EPOCH     gives {name, epoch, start}
--   record WITNESS EPOCH HELLO EXPIRES_AT CAPACITY            gives a verdict
--
-- WITNESS is the last hello that the node has recorded, its score, and the start of its epoch.
local key, operation = KEYS[1], ARGV[1]
local witness, witness_score, witness_start = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local arguments = {unpack(ARGV, 5)}

-- Seconds by which a node's clock may differ from the store's.
local MAX_SKEW = 2
-- A hello that is fresh now is stale within this many seconds.
local FRESH_FOR = 21

local function refuse(cause)
  return redis.error_reply('HQRT ' .. cause)
end

local function field(info, name)
  local _, last = string.find(info, '\n' .. name .. ':', 1, true)
  return last and string.match(info, '^%w+', last + 1)
end

local server, replication = redis.call('INFO', 'server'), redis.call('INFO', 'replication')
local run_id, replication_id = field(server, 'run_id'), field(replication, 'master_replid')
if not run_id or not replication_id then
  return refuse('its INFO has no run_id or master_replid, so a restart would go unnoticed')
elseif field(replication, 'role') ~= 'master' then
  return refuse('it is a replica; give the address of the primary')
elseif (field(server, 'server_mode') or field(server, 'redis_mode')) == 'cluster' then
  return refuse('it is part of a Cluster, which is not supported; use a standalone server')
end
local history = run_id .. '/' .. replication_id

local time = redis.call('TIME')
local now = tonumber(time[1])

local header = redis.call('ZRANGE', key, -1, -1, 'BYSCORE', 'LIMIT', 0, 1)[1]
local written_in, epoch, start, forgotten = string.match(header or '', '^(%S+) (%x+) (%d+) (%d+)$')
start, forgotten = tonumber(start) or 0, tonumber(forgotten) or 0

-- Removing comes first: a failure in between then ends the epoch, and a server that is out of
-- memory lets a script go on once it has written.
local function write_header()
  if header then
    redis.call('ZREM', key, header)
  end
  header = string.format('%s %s %d %d', written_in, epoch, start, forgotten)
  redis.call('ZADD', key, -1, header)
end

-- The margin is for nodes whose clocks are behind. Safety rests on `forgotten` alone.
local function trim(most)
  local expired =
    redis.call('ZRANGE', key, 0, now - MAX_SKEW - 1, 'BYSCORE', 'LIMIT', 0, most, 'WITHSCORES')
  if #expired == 0 then
    return
  end
  if tonumber(expired[#expired]) > forgotten then
    forgotten = tonumber(expired[#expired])
    write_header()
  end
  local hellos = {}
  for index = 1, #expired, 2 do
    hellos[#hellos + 1] = expired[index]
  end
  redis.call('ZREM', key, unpack(hellos))
end

-- A hello that is neither here nor trimmed was lost, as when an old copy of the key is put back. That
-- ends the epoch, unless a later one has begun since. If the write is refused, so is all that follows.
if written_in == history and witness_score > forgotten and start <= witness_start
    and redis.pcall('ZADD', key, 'NX', witness_score, witness) == 1 then
  written_in = 'rolled-back'
  write_header()
end

-- The header is a member too.
local hellos = redis.call('ZCARD', key) - 1

if operation == 'record' then
  local expires_at = tonumber(arguments[3])
  if written_in ~= history or epoch ~= arguments[1] then
    return 'other-epoch'
  -- The upper bound is what lets a later epoch know when all hellos of this one are stale.
  elseif expires_at <= forgotten or expires_at > now + FRESH_FOR + MAX_SKEW then
    return 'out-of-window'
  end
  local verdict = 'full'
  if hellos < tonumber(arguments[4]) then
    local added = redis.call('ZADD', key, 'NX', expires_at, arguments[2])
    verdict = added == 1 and 'first-use' or 'duplicate'
  end
  trim(8)
  return verdict
end

local node_now = tonumber(arguments[2]) / 1000
local skew = node_now - (now + tonumber(time[2]) / 1000000)
if math.abs(skew) > MAX_SKEW then
  return refuse(string.format(
    "this node's clock is %.1f s %s the store's, and the limit is %d s; synchronise them",
    math.abs(skew), skew > 0 and 'ahead of' or 'behind', MAX_SKEW))
end

-- With `forgotten` in the future the clocks have gone back, and would refuse every hello for as long.
if written_in ~= history or forgotten > now then
  epoch = arguments[3]
  start = math.max(math.max(now, math.floor(node_now), forgotten) + MAX_SKEW, start)
  written_in, forgotten = history, 0
  write_header()
end

-- These change nothing, but fail as a record would. Trimming goes on, because it may be the cure.
local probe = redis.pcall('ZADD', key, 'XX', -1, header)
redis.call('ZREM', key, '')
trim(2000)
if type(probe) == 'table' then
  return probe
end

-- No other process has this name: not a promoted replica, nor one that loaded our snapshot. Either
-- could run beside this one, and nothing would stop a flight from being accepted by both.
local name = string.sub(redis.sha1hex(table.concat({run_id, arguments[1], key}, ' ')), 1, 16)
return {name, epoch, start}
