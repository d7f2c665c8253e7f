-- Compare and swap: write a session's changes if it still has the expected version.
--
-- KEYS: the session's hash, its lease, then its client's periods.
-- ARGV: the expected version, the new version, the names of the changed fields ("*" replaces all),
--       seconds to live, tokens and cost to add to each period, the seconds to live of each period,
--       then the fields as name, value, name, value...
-- A version is "<number>:<writer>". The fields "log:<number modulo 32>" hold the latest versions,
-- each with the names that it changed, for read.lua.
local session, lease = KEYS[1], KEYS[2]
local expected, version, names, ttl = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local number, writer = string.match(version, "^(%d+):(.*)")

-- A writer that loses a race gets a short lease on the next write, so that it cannot be starved.
local holder = redis.call("GET", lease)
if holder and holder ~= writer then return "leased" end
if (redis.call("HGET", session, "version") or "") ~= expected then
  redis.call("SET", lease, writer, "PX", 200)
  return "conflict"
end
if holder then redis.call("DEL", lease) end

if names == "*" then redis.call("DEL", session) end
redis.call("HSET", session, "version", version, "log:" .. number % 32, version .. "\n" .. names)
redis.call("HSET", session, unpack(ARGV, 5 + #KEYS))
redis.call("EXPIRE", session, ttl)
for i = 3, #KEYS do
  redis.call("HINCRBYFLOAT", KEYS[i], "tokens", ARGV[5])
  redis.call("HINCRBYFLOAT", KEYS[i], "cost", ARGV[6])
  redis.call("EXPIRE", KEYS[i], ARGV[4 + i])
end
return "written"
