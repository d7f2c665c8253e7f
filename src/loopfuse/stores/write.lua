-- Compare and swap: write a session's changes if it still has the expected version.
--
-- KEYS: the session's hash, the copy of its totals that outlives it, its lease, then its client's periods.
-- ARGV: the expected version, the new version, the names of the changed fields ("*" replaces all),
--       the seconds to live of the two hashes, tokens and cost to add to each period, the seconds to
--       live of each period, then the fields as name, value, name, value...
-- A version is "<number>:<writer>". The fields "log:<number modulo 32>" hold the latest versions,
-- each with the names that it changed, for read.lua.
local session, totals, lease = KEYS[1], KEYS[2], KEYS[3]
local expected, version, names = ARGV[1], ARGV[2], ARGV[3]
local number, writer = string.match(version, "^(%d+):(.*)")

-- A writer that loses a race gets a short lease on the next write, so that it cannot be starved.
local holder = redis.call("GET", lease)
if holder and holder ~= writer then return "leased" end
local stored = redis.call("HGET", session, "version") or redis.call("HGET", totals, "version")
if (stored or "") ~= expected then
  redis.call("SET", lease, writer, "PX", 200)
  return "conflict"
end
if holder then redis.call("DEL", lease) end

if names == "*" then redis.call("DEL", session) end
redis.call("HSET", session, "version", version, "log:" .. number % 32, version .. "\n" .. names)
redis.call("HSET", session, unpack(ARGV, 5 + #KEYS))
local ledger = redis.call("HGET", session, "ledger")
redis.call("HSET", totals, "version", version .. ":totals", "ledger", ledger)
redis.call("EXPIRE", session, ARGV[4])
redis.call("EXPIRE", totals, ARGV[5])
for i = 4, #KEYS do
  redis.call("HINCRBYFLOAT", KEYS[i], "tokens", ARGV[6])
  redis.call("HINCRBYFLOAT", KEYS[i], "cost", ARGV[7])
  redis.call("EXPIRE", KEYS[i], ARGV[4 + i])
end
return "written"
